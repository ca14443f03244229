"""Intrinsic rewards, one per file, and their shared components."""
