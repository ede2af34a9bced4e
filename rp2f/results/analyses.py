"""What methods measure on each task, under `analyses` in `results.json`."""

# By the analysis's name, then by the task's number from 1, as text.
Analyses = dict[str, dict[str, list[float]]]

STABILITY = "stability_histogram"  # how many weights have a stability factor between two edges
STABILITY_EDGES = [tenths / 10 for tenths in range(29)]
SOFT_LABELS = "soft_label_distances"  # L1, from the main classifier to each side classifier
