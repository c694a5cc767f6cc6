"""Environments, exploration, block building and evaluation episodes."""
