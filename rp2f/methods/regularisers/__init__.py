"""Ways of holding an extractor steady, which `MUC` runs with or without side classifiers."""
