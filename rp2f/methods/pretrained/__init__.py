"""Methods that start from a pretrained backbone, and change little of it."""
