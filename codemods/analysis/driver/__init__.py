"""What to run, and in what order."""
