"""A traced graph: what each op does besides computing, and copying, tapping and saving it."""
