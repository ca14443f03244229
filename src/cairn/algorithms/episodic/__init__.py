"""The explorer where each episode has its own layout: PPO on novelty within the episode."""
