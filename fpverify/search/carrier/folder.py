"""The files of a proof's folder, in which what a referee reads is kept apart from what `check.sh` vouches for."""

from dataclasses import dataclass
from pathlib import Path

_CHECKERS = Path(__file__).with_name("checkers")
_DIVIDER = (
    "\n; The proof begins here. check.sh makes sure that the rest only defines, so it need not be read.\n"
)
_STATEMENTS = """\
; What the induction in README.md needs. Each statement asserts some premises and denies a goal, so if it is unsat,
; the premises imply the goal. check.sh makes sure that the file named above it asks Z3 just that.
"""


@dataclass(frozen=True)
class Draft:
    """The texts of one proof. A referee reads the first three."""

    model: str
    claim: str
    statements: dict[str, str]
    """Each obligation's premises and goal, by the name of its file."""
    definitions: str
    """Constants, invariants and lemmas."""
    queries: dict[str, str]
    """The files that Z3 answers, by name."""

    @property
    def claim_file(self) -> str:
        return self.claim + _DIVIDER + self.definitions

    def files(self) -> dict[str, str]:
        sections = [f"== {name}\n{statement}\n" for name, statement in self.statements.items()]
        return {
            "model.smt2": self.model,
            "claim.smt2": self.claim_file,
            "obligations.txt": "\n".join([_STATEMENTS, *sections, "== end\n"]),
            **self.queries,
            **{name: (_CHECKERS / name).read_text("ascii") for name in ("check.sh", "check_tables.py")},
        }
