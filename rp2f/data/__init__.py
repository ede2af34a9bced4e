"""Data sets, their split into tasks, and batches."""
