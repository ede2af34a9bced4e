"""The model that a user keeps. It opens and predicts without a run's folder or Lightning."""
