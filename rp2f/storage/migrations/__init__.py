"""From what earlier releases stored to today's formats. Old spellings live here alone."""
