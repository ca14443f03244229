"""Conversions between an environment's observations and actions and those of agents."""
