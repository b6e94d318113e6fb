"""The dump formats: ours, and tfdbg's v1 and v2."""
