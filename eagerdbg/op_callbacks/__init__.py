"""The stream of executed ops, and the recorder that writes it down."""
