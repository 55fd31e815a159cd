"""What an op, a write and a backward pass do."""
