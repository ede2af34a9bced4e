"""One run's accuracies, their metrics and their summaries. Nothing here imports torch."""
