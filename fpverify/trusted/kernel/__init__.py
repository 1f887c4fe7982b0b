"""The kernel: the only code that makes a `Lemma`, or a ruling that is proved or refuted.

A rule takes a claim and untrusted data, checks the data, and gives a lemma: every observation that a word of some
lengths might give. `verdicts.conclude` accepts a proof when its lemmas cover every length and the claim allows all
their observations. The kernel keeps nothing between calls.
"""
