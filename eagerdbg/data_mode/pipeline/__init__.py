"""What a pipeline is, and how its inputs are named, whichever way it is run."""
