"""Stops a running program at a prompt."""
