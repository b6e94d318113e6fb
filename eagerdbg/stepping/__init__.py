"""Stepping without a prompt: pausing returns to the caller."""
