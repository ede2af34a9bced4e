"""Methods that keep the old outputs on the new images."""
