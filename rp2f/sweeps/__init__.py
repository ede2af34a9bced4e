"""A study's runs, and running them on this machine or under SLURM."""
