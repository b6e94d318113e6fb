"""The ways into the guard, which route each step of the program to its checks."""
