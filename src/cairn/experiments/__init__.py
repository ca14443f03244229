"""Comparisons, paper reproductions and their executors."""
