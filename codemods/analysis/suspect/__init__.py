"""Finds the shape of a fault by def-use over may-alias, with no path conditions and no budget."""
