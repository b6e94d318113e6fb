"""What a training step is: its graph, its batch, its results and its state."""
