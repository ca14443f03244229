"""Landmarks, edges, diffusion distance and localization."""
