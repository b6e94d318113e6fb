"""Runs two models on the same inputs, to find where they part."""
