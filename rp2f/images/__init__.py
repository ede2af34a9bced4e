"""Listing users' labelled images, from folders, CSV files or Python objects, and decoding them."""
