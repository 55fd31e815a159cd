"""Chooses the cure for a finding."""
