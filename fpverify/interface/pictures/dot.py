"""DFAs as Graphviz source."""

from collections.abc import Mapping

from fpverify.errors import printable
from fpverify.trusted.languages.dfa import Dfa
from fpverify.trusted.model.words import token_text


def edges(automaton: Dfa) -> dict[tuple[int, int], str]:
    """One label for all the letters from one state to another."""
    letters: dict[tuple[int, int], list[str]] = {}
    for state, row in enumerate(automaton.next):
        for letter, target in row.items():
            letters.setdefault((state, target), []).append(token_text(letter))
    return {pair: ", ".join(names) for pair, names in letters.items()}


def _string(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def as_dot(automata: Mapping[str, Dfa]) -> str:
    lines = ["digraph {", "  rankdir=LR;"]
    for i, (title, automaton) in enumerate(automata.items()):
        lines += [
            f"  subgraph cluster_{i} {{",
            f"    label={_string(title)};",
            f"    start{i} [shape=point];",
        ]
        for state in range(len(automaton.next)):
            shape = "doublecircle" if state in automaton.accepting else "circle"
            lines.append(f"    s{i}_{state} [label={state}, shape={shape}];")
        lines.append(f"    start{i} -> s{i}_{automaton.start};")
        lines += [
            f"    s{i}_{a} -> s{i}_{b} [label={_string(label)}];"
            for (a, b), label in edges(automaton).items()
        ]
        lines.append("  }")
    return "\n".join([*lines, "}", ""])
