"""The C extension `core`, which is missing where it could not be built. `op_callbacks/cores.py` is its one user."""
