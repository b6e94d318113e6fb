"""Questions about a trace, answered as plain data."""
