"""A run in, files for other tools out."""
