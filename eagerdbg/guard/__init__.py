"""The guard: compiled training that, on a fault, goes back to explain the step."""
