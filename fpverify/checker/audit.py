"""What a part of a proof establishes, and what that rests on."""

from dataclasses import dataclass, field

from fpverify.claims.claim import Observation, Output
from fpverify.model.decoder import Model
from fpverify.smt.script import Script
from fpverify.smt.text import Query

SIMULATOR = "the simulator"
LEAPS = "the simulator's leaps through runs of equal terms"
FIXED_POINT = "the fixed-point argument for sequential sums"
BOUNDS = "interval bounds re-executed by the checker"
FOLDS = "running sums re-executed by the checker"
SOLVER = "Z3 on FPSort queries"
CLAUSES = "Z3 on clauses made from the simulator's tables of each operation"
EXP = "the correctly rounded exp table"
GELU = "the correctly rounded GELU table"
RELAXED = "bounds on exp or GELU from the simulator's values"


@dataclass
class Audit:
    observations: set[Observation]
    why: str
    trusts: tuple[str, ...]
    obligations: list[Query] = field(default_factory=list)
    """Queries that must all be unsatisfiable. The observations hold only once they are discharged."""


def trusts_of_script(script: Script) -> tuple[str, ...]:
    """What an answer to a query rests on, by what was written into it. The simulator folds its constants."""
    known = {"floats": SOLVER, "ladders": CLAUSES, "exp": EXP, "gelu": GELU, "relaxed": RELAXED}
    found = [trust for kind, trust in known.items() if kind in script.kinds]
    return (*(found if script.kinds & {"floats", "ladders"} else [CLAUSES, *found]), SIMULATOR)


def names(model: Model, tokens: "tuple[int, ...] | list[int]") -> Output:
    return tuple(model.vocabulary[token] for token in tokens if token >= 0)


def letter_tokens(model: Model, alphabet: tuple[str, ...]) -> list[int]:
    """The model's token for each letter, since a second model may list its letters in another order."""
    return [model.tokens[name] for name in alphabet]
