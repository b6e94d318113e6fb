"""Tools that act while the program runs."""
