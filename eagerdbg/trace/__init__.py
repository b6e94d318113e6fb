"""The record types and the dump formats."""
