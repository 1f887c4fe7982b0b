"""One folder for the proofs about two decoders. The second decoder is defined in claim.smt2, under other names."""

import re

from fpverify.search.carrier.folder import Draft

_DEFINED = re.compile(r"^\((?:define-fun|define-sort|declare-fun|declare-const) (\S+)", re.MULTILINE)
_COMMENT_OR_SYMBOL = re.compile(r";.*|[^\s();]+")
_HEADING = '\n; The second decoder. Each of its names begins with "other.".\n'


def joined(first: Draft, second: Draft, same_claim: bool) -> Draft:
    """Both proofs. A claim that they share is defined once, so both decoders follow the same control."""
    stated = second.model if same_claim else f"{second.model}\n{second.claim}"
    names = {name: f"other.{name}" for name in _DEFINED.findall(stated + second.definitions)}

    def renamed(script: str) -> str:
        return _COMMENT_OR_SYMBOL.sub(lambda found: names.get(found[0], found[0]), script)

    def renamed_files(scripts: dict[str, str]) -> dict[str, str]:
        return {re.sub("[^/]+$", r"other-\g<0>", path): renamed(script) for path, script in scripts.items()}

    return Draft(
        model=first.model,
        claim=first.claim + _HEADING + renamed(stated),
        statements=first.statements | renamed_files(second.statements),
        definitions=first.definitions + renamed(second.definitions),
        queries=first.queries | renamed_files(second.queries),
    )
