"""Teach an image classifier new tasks without the old images and without forgetting."""
