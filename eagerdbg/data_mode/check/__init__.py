"""`check`: a walk through a whole pipeline, in search of its faults."""
