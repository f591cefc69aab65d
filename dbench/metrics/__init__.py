"""Scores of a representation. Nothing here imports torch."""
