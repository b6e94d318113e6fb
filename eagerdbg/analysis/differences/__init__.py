"""Finds where two runs, or two models, part."""
