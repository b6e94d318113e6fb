"""What a training step is."""
