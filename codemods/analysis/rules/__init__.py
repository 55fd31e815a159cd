"""The rules, with their words."""
