"""The options, their ranges and roles, and their merging. Nothing here imports torch."""
