"""What the guard remembers of a run beyond its last steps."""
