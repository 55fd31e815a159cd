"""The rules' pages, and torch's error messages in plain words."""
