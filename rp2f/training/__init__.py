"""The loop over tasks and the callbacks that every method shares."""
