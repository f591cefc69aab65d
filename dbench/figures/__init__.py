"""Figures of trained runs. docs/figures.md shows them."""
