"""The stream of executed ops."""
