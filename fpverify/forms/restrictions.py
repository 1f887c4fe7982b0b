"""What narrows a claim. It goes wherever the verdict goes, so that a bare "proved" always means every word."""

from fpverify.errors import printable
from fpverify.trusted.claims.claim import Claim

_LONGEST_REGEX = 24


def restrictions(claim: Claim) -> list[str]:
    found = []
    if claim.up_to is not None:
        found.append(f"up to {claim.up_to:,} letter{'s' * (claim.up_to != 1)}")
    if claim.inputs is not None:
        shown = claim.inputs if len(claim.inputs) <= _LONGEST_REGEX else f"{claim.inputs[:_LONGEST_REGEX]}..."
        found.append(f"inputs {printable(shown) or '(?:)'}")
    if claim.model.has_ranges:
        found.append("ranges of weights")
    return found


def qualified(text: str, claim: Claim | None) -> str:
    """Such as "proved (up to 24 letters)"."""
    found = [] if claim is None else restrictions(claim)
    return f"{text} ({'; '.join(found)})" if found else text
