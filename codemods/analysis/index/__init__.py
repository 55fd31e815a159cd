"""The project's files, definitions and imports. It knows no values."""
