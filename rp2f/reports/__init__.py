"""Many runs as a paper's tables and figures. Nothing here imports torch."""
