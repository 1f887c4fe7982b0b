"""Formats, rounding and sums, as exact numbers and as bounds."""
