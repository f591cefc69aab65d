"""Datasets that are read from their publishers' files."""
