"""Runs a pipeline compiled and parallel, with an id beside each element."""
