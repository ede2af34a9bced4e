"""What a user may set: each option once, with its range and its role. None of it needs torch."""
