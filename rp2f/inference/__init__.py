"""Using a trained model on unlabelled images."""
