"""Debug mode: pipelines that run one element at a time, with their functions in plain Python."""
