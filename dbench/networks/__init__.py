"""Encoders, decoders and fast CPU layers."""
