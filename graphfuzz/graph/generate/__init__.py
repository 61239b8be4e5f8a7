"""Random valid graphs."""
