"""One file for each family of faults that raise nothing."""
