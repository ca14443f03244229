"""The explorer where observations are coordinates, and the TD3 baseline that shares its learner."""
