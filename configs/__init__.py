"""The shipped protocol and method files."""
