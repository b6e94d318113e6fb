"""A faulty step as a file, and what can be done with one."""
