"""Methods that keep updates out of the directions which earlier tasks need."""
