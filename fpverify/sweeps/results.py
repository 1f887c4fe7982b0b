"""What a sweep found: as rows, as a grid, and as the smallest format with a proof."""

import html
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fpverify.claims.verdict import Family
from fpverify.errors import printable
from fpverify.model import words
from fpverify.sweeps import tables
from fpverify.sweeps.cells import Cell

_RESULTS = ("verdict", "bound", "method", "witness", "reason", "seconds")


class Answer(NamedTuple):
    """A verdict's JSON and its sentences. A cell that crashed has the verdict `error` and a `reason`."""

    result: dict[str, Any]
    text: str
    seconds: float
    resumed: bool = False

    @property
    def verdict(self) -> str:
        return str(self.result["verdict"])


class Grid(NamedTuple):
    """The last setting that varies runs across, and the others down. An entry is a verdict and a short label."""

    down: list[str]
    across: str
    columns: list[str]
    rows: dict[tuple[str, ...], dict[str, tuple[str, str]]]


def _witness(cell: Cell, result: dict[str, Any]) -> str:
    if result["verdict"] != "refuted":
        return ""
    alphabet = cell.claim.model.alphabet
    families = [_family(family, alphabet) for family in result.get("families", ())]
    found = families or [str(words.from_json(word, alphabet)) for word in result.get("words", ())]
    return "; ".join(found or map(str, result.get("vectors", ())))


def _family(family: dict[str, Any], alphabet: tuple[str, ...]) -> str:
    prefix, loop, suffix = (words.from_json(family[key], alphabet) for key in ("prefix", "loop", "suffix"))
    return f"{Family(prefix, loop, suffix, family['from'])} for k >= {family['from']}"


@dataclass(frozen=True)
class Sweep:
    """docs/sweeps.md describes the rows."""

    question: str
    _cells: list[Cell] = field(repr=False)
    _answers: dict[int, Answer] = field(repr=False)

    def _finished(self) -> list[tuple[Cell, Answer]]:
        return [(self._cells[number], self._answers[number]) for number in sorted(self._answers)]

    def _varying(self) -> list[str]:
        return [name for name in self._cells[0].settings if len({c.settings[name] for c in self._cells}) > 1]

    def _columns(self) -> list[str]:
        used = (name for cell in self._cells for name in cell.claim.model.arithmetic.to_json())
        given = (name for name in self._cells[0].settings if name != "bound")
        return list(dict.fromkeys(["model", *used, *given, "up_to", *_RESULTS]))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One for each cell, in order."""
        blank = dict.fromkeys(self._columns())
        return [
            blank
            | cell.claim.model.arithmetic.to_json()
            | cell.settings
            | {key: answer.result.get(key) for key in ("verdict", "method", "reason")}
            | {"up_to": cell.claim.up_to, "bound": answer.result.get("bound", cell.claim.bound)}
            | {"witness": _witness(cell, answer.result) or None, "seconds": round(answer.seconds, 2)}
            for cell, answer in self._finished()
        ]

    def smallest(self) -> list[dict[str, Any]]:
        """For each combination of the other settings, the format of fewest bits in which the claim is proved.

        `undecided` lists formats of fewer bits in which it was neither proved nor refuted.
        """
        others, groups = [name for name in self._varying() if name != "format"], dict[Any, list[Any]]()
        for cell, answer in sorted(
            self._finished(), key=lambda pair: pair[0].claim.model.arithmetic.format.bits
        ):
            key = tuple(cell.settings[name] for name in others)
            groups.setdefault(key, []).append((cell.claim.model.arithmetic.format, answer.verdict))
        result = []
        for key, found in groups.items():
            best = next((target for target, verdict in found if verdict == "proved"), None)
            undecided = [
                str(target)
                for target, verdict in found
                if verdict not in ("proved", "refuted") and (best is None or target.bits < best.bits)
            ]
            result.append(dict(zip(others, key)) | {"format": best and str(best), "undecided": undecided})
        return result

    def _grid(self) -> Grid:
        varying = self._varying()
        *down, across = varying if len(varying) > 1 else [*(varying or ["model"]), ""]
        grid = Grid(
            down, across, list(dict.fromkeys(c.settings.get(across, "verdict") for c in self._cells)), {}
        )
        for cell, answer in self._finished():
            label = answer.verdict
            if label == "proved" and cell.claim.bound is None and "bound" in answer.result:
                bound, relation = answer.result["bound"], "=" if answer.result["least"] else "<="
                label += f", L {relation} {bound:,}" if bound < 10**7 else f", L < 1e{len(str(bound))}"
            row = grid.rows.setdefault(tuple(cell.settings[name] for name in down), {})
            row[cell.settings.get(across, "verdict")] = answer.verdict, label
        return grid

    def _table(self) -> list[list[str]]:
        grid = self._grid()
        body = [[*key, *(row.get(c, ("", ""))[1] for c in grid.columns)] for key, row in grid.rows.items()]
        return [[printable(text) for text in line] for line in ([*grid.down, *grid.columns], *body)]

    def to_json(self) -> dict[str, Any]:
        cells = [
            row | {"resumed": answer.resumed, "result": answer.result}
            for row, (_, answer) in zip(self.rows, self._finished())
        ]
        return {"question": self.question, "cells": cells, "smallest": self.smallest()}

    def to_csv(self) -> str:
        return tables.as_csv(self._columns(), self.rows)

    def to_latex(self) -> str:
        columns = [name for name in self._varying() or ["model"] if name != "bound"]
        return tables.as_latex([*columns, "verdict", "bound", "method", "witness"], self.rows)

    def __str__(self) -> str:
        return tables.as_text(self._table())

    def _repr_html_(self) -> str:
        head, *body = ([html.escape(text) for text in line] for line in self._table())
        lines = [
            "".join(f"<th>{x}</th>" for x in head),
            *("".join(f"<td>{x}</td>" for x in line) for line in body),
        ]
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
