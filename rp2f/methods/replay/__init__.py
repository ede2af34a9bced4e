"""Methods that train on old images again, kept or generated."""
