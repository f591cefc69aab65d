"""Readers of the text, tables, arrays and images that users bring. Nothing here imports torch."""
