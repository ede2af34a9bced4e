"""Reading and writing rp2f's files. Reading results does not import torch."""

CONFIG_MARK = "# Written by rp2f."  # how a run's config.yaml begins
REPLACED_MARK = ".replaced-"  # --restart renames a run's folder to NAME.replaced-NUMBER
RUN_FILES = ("config.yaml", "results.json", "places.json")  # in a run's folder, beside checkpoints/
