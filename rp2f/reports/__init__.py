"""Tables, figures and HTML pages of results. Nothing here imports torch."""
