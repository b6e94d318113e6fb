"""A faulty step or element as a file, and what the `replay` command does with it."""
