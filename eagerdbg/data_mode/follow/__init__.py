"""Takes one element through a pipeline, and leaves the others alone. Each stage does its part in `Stage.follow`."""
