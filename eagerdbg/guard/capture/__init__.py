"""Holds what it takes to run the last steps again."""
