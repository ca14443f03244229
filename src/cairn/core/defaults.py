"""Defaults that the command and the Python functions share. It imports nothing slow."""

EVALUATE_EPISODES = 20
NAVIGATE_EPISODES = 30
SEEDS = 3
