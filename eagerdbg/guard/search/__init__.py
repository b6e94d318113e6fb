"""From a bad loss or weight to the faulty step, its cause and its files."""
