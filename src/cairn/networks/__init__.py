"""Neural networks and their training loops."""
