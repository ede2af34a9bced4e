"""What rp2f stores, field by field. Reading results needs no torch."""

CONFIG_MARK = "# Written by rp2f."  # how a run's config.yaml begins
SET_ASIDE = ".replaced-"  # joins a run's folder's name to a number, once --restart has moved it
RUN_FILES = ("config.yaml", "results.json", "places.json")  # beside its checkpoints/
