"""Runs the installed torch to learn what each op saves, aliases and writes."""
