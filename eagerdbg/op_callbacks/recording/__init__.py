"""Writes the stream of ops down."""
