"""Proof by cases, for two layers. Only a verdict with this method rests on it."""
