"""Which images and classes a model knows, and what is new to it."""
