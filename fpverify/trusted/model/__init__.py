"""Decoders: their weights, their file, their words and their forward pass."""
