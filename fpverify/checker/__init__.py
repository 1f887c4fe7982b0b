"""Decides whether evidence supports a verdict. Nothing here imports an engine.

Each method of proof turns its part of the evidence into *observations*: for each class of words, every
output that a word of the covered lengths might give. `check` accepts a proof when the parts cover every
length and the claim allows all the observations.
"""
