"""Checks of a decoder against the theory of additive decoders."""
