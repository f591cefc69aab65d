"""The Model contract and one file per method."""
