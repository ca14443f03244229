"""The trainer, its callbacks, configuration and checkpoints. It knows no algorithm."""
