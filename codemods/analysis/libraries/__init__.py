"""What the analysis knows of each library, and of each part of torch."""
