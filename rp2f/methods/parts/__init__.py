"""Building blocks that any method can use."""
