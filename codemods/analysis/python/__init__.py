"""The language: statements, expressions, calls and classes."""
