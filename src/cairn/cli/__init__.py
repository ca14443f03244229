"""Arguments in, progress and errors out."""
