"""Decoders for the paper's classes of languages, proved at all lengths before they are handed out.

All of them work alike. The first layer marks each token by its letter and position, the second finds out
which of a few sets of marks occurred anywhere, and a small formula over those flags decides.
"""

CONSTRUCTIONS = ("auto", "finite", "cyclic", "letter-set", "letter-set-inf")
