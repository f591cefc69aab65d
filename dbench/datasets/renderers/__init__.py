"""Datasets that are drawn from a recipe, with nothing to download."""
