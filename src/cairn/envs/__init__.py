"""Environments: the registry, adapters for each suite, and vectorized stepping."""
