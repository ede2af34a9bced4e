"""What a user keeps. Opening and asking it needs neither a run's folder nor Lightning."""
