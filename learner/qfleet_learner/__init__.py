"""Losses, the update step and the input pipeline."""
