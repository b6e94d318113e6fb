"""What a pipeline is, whichever way it is run."""
