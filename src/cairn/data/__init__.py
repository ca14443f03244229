"""Transitions, buffers and samplers."""
