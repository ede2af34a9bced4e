"""Methods that penalise the change of important weights."""
