"""Loads the cases in testdata/cases, rewrites them, and runs them on real torch."""
