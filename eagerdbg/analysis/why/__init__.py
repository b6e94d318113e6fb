"""`why`: follows a NaN or an error back to its cause."""
