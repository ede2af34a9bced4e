"""Accuracy records and their presentation. Nothing here imports torch."""
