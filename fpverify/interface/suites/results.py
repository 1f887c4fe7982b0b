"""What became of a suite's claims, as JSON and as JUnit XML."""

from dataclasses import InitVar, asdict, dataclass, field
from typing import Any
from xml.etree import ElementTree

from fpverify.errors import printable
from fpverify.trusted.claims.claim import Claim


@dataclass(frozen=True)
class Outcome:
    suite: str
    name: str
    expected: str
    answer: str
    problem: str | None
    """Why the claim fails, or None if it passes."""
    text: str = ""
    result: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    reused: bool = False
    """Whether a saved certificate was checked, so that no search was needed."""
    asked: InitVar[Claim | None] = None

    def __post_init__(self, asked: Claim | None) -> None:
        self._claim: Claim | None
        object.__setattr__(
            self, "_claim", asked
        )  # for reports; it is no field, so that the fields stay plain data

    @property
    def passed(self) -> bool:
        return self.problem is None


@dataclass(frozen=True)
class Report:
    claims: tuple[Outcome, ...]

    @property
    def passed(self) -> bool:
        return bool(self.claims) and all(claim.passed for claim in self.claims)

    def __bool__(self) -> bool:
        return self.passed

    def to_json(self) -> dict[str, Any]:
        claims = [
            asdict(claim) | {"passed": claim.passed, "seconds": round(claim.seconds, 3)}
            for claim in self.claims
        ]
        return {"passed": self.passed, "claims": claims}

    def to_junit(self) -> str:
        """Names are escaped to printable text, since XML cannot hold control characters."""
        root = ElementTree.Element("testsuites")
        for suite in dict.fromkeys(claim.suite for claim in self.claims):
            claims = [claim for claim in self.claims if claim.suite == suite]
            counts = {"tests": str(len(claims)), "failures": str(sum(not claim.passed for claim in claims))}
            element = ElementTree.SubElement(root, "testsuite", counts, name=printable(suite), errors="0")
            for claim in claims:
                names = {"classname": printable(suite), "name": printable(claim.name)}
                case = ElementTree.SubElement(element, "testcase", names, time=f"{claim.seconds:.3f}")
                message = {} if claim.problem is None else {"message": printable(claim.problem)}
                body = ElementTree.SubElement(case, "failure" if message else "system-out", message)
                body.text = "\n".join(map(printable, claim.text.split("\n")))
        ElementTree.indent(root)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
