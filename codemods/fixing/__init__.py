"""From findings to changed files: choose the fixes, try them, and apply them in rounds until they settle."""
