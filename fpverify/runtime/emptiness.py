"""A claim about no words is true, and nobody means to ask it. Deciding that takes automata, so it runs under limits."""

import numpy as np

from fpverify.errors import InputError, LimitError, quote
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.languages.automaton import Automaton
from fpverify.trusted.languages.paths import Paths


def _reached_after(words: Automaton, length: int) -> Automaton:
    """The same automaton, started at the states that words of this length reach. Those sets soon repeat."""
    states, seen, done = words.starts, dict[bytes, int](), 0
    while done < length:
        if (earlier := seen.setdefault(states.tobytes(), done)) < done:
            length, seen = done + (length - done) % (done - earlier), {}
        else:
            states, done = np.unique(words.next[states]), done + 1
    return Automaton(words.next, words.label, states)


def _has_word(words: Automaton, first: int, last: int | None) -> bool:
    """Whether a complete DFA accepts a word of `first` to `last` letters."""
    later = _reached_after(words, first)
    further = Paths(later).shortest[words.label == 1].min(initial=np.inf)
    return bool(further < np.inf and (last is None or first + int(further) <= last))


def require_words(claim: Claim) -> None:
    """Build the claim's automata. Raises InputError if they are too large, or if it speaks of no word."""
    try:
        _ = claim.frame
    except LimitError as error:
        raise InputError(f"the language and the inputs together are too large: {error}") from None
    if claim.inputs is None:
        return
    if not _has_word(claim.domain, 0, None):
        lengths = ""
    elif claim.pairs_words and claim.bound is None:
        if np.isinf(Paths(claim.domain).longest[claim.domain.label == 1]).any():
            return
        lengths = " beyond a certain length (for a claim about the shorter ones, give a bound)"
    elif _has_word(claim.domain, claim.first, claim.up_to):
        return
    elif claim.up_to is None:
        lengths = f" of {claim.first:,} or more letters"
    else:
        lengths = f" of {claim.first:,} to {claim.up_to:,} letters"
    raise InputError(
        f"inputs is {quote(claim.inputs)}, which matches no word{lengths}, so the claim would be empty"
    )
