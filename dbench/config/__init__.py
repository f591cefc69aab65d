"""Gin files and flags, resolved into frozen run specifications."""
