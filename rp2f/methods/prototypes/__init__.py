"""Methods that keep a mean feature for each class, and learn rotations too."""
