"""One module for each `rp2f` command, and the option parsing that they share."""
