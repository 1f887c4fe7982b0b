"""Searches for evidence. Nothing here is trusted: the kernel decides.

An engine is a generator over a shared `Findings`. It yields often, each time with how much longer its next
step will take than its last, so that the portfolio can share out the time.
"""
