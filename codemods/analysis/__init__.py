"""Autograd on paper: runs the program abstractly, outward from its writes. See docs/architecture.md."""
