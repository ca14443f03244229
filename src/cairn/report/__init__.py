"""A run in; figures, video and one HTML page out."""
