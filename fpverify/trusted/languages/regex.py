"""Python's regular expressions as automata.

Python's own parser reads the pattern, so the syntax is exactly its own. The tree becomes an alternating
automaton (a lookahead is a conjunction), whose states are then combined into a DFA. A word matches if its
letters' names, joined together, match in full. Where spaces separate letters, a space in the pattern reads
nothing, and holds only between two letters or at an end of the word. ε is the empty word, unless a letter has it.
"""

import contextlib
import enum
import re
import re._compiler as compiler
import re._parser as parser
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from fpverify import limits
from fpverify.errors import InputError, quote
from fpverify.trusted.languages.automaton import Automaton, merge
from fpverify.trusted.model.words import Alphabet

Formula = frozenset[frozenset[int]]
"""A disjunction of conjunctions of nodes that read a character or the end; ~node is its negation."""

EMPTY = "ε"

_TRUE: Formula = frozenset([frozenset()])
_FALSE: Formula = frozenset()
_END, _ANYTHING = 0, 1
_WORK = 20 * limits.AUTOMATON_STATES

_REFUSED = {
    "GROUPREF": "a backreference, which is not regular",
    "GROUPREF_EXISTS": "a conditional group, which is outside the regular subset",
    "ATOMIC_GROUP": "an atomic group, which is outside the regular subset",
    "POSSESSIVE_REPEAT": "a possessive repeat, which is outside the regular subset",
}


class _RefusedError(Exception):
    pass


class _Place(enum.Enum):
    START = enum.auto()
    BETWEEN_LETTERS = enum.auto()
    INSIDE_A_LETTER = enum.auto()


@contextlib.contextmanager
def parsed(pattern: str, place: str) -> Iterator[Any]:
    """The pattern's tree. What goes wrong with it, also inside the block, becomes an InputError."""
    if len(pattern) > limits.REGEX_LENGTH:
        raise InputError(f"{place} is longer than the limit of {limits.REGEX_LENGTH:,} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            tree = parser.parse(pattern)
        yield tree
    except (re.error, OverflowError, ValueError) as error:
        raise InputError(f"{place} {quote(pattern)} is not valid: {error}") from None
    except RecursionError:
        raise InputError(f"{place} {quote(pattern)} is nested too deeply") from None
    except _RefusedError as error:
        raise InputError(f"{place} {quote(pattern)} has {error}") from None


def compile_regex(pattern: str, alphabet: Sequence[str], place: str = "the regex") -> Automaton:
    """A complete DFA, labelled 1 on the words that match and 0 on the others."""
    with parsed(pattern, place) as tree:
        return merge(_Builder(Alphabet.of(alphabet)).determinise(tree), rounds=64)[0]


class Characters:
    """Those of the letters' names."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.all = frozenset("".join(alphabet))
        self.spaces_separate = alphabet.has_long_names and " " not in self.all
        self._matching: dict[tuple[str, int], frozenset[str]] = {}

    def allows_empty(self, operator: Any, argument: Any) -> bool:
        """Whether the item is ε, or a set with ε in it. Python's parser turns `a|ε` into such a set."""
        members = argument if operator is parser.IN else [(operator, argument)]
        is_named = (parser.LITERAL, ord(EMPTY)) in members and (parser.NEGATE, None) not in members
        return is_named and EMPTY not in self.all

    def matched(self, operator: Any, argument: Any, flags: int) -> frozenset[str]:
        """By one item of a tree that reads one character."""
        if operator is parser.LITERAL and not flags & re.IGNORECASE:
            return self.all.intersection(chr(argument))
        key = (repr((operator, argument)), flags)
        if key not in self._matching:
            single = compiler.compile(parser.SubPattern(parser.State(), [(operator, argument)]), flags)
            self._matching[key] = frozenset(c for c in self.all if single.fullmatch(c))
        return self._matching[key]


class _Builder:
    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet, self.characters = alphabet, Characters(alphabet)
        self.nodes: list[tuple[Any, ...]] = [("end",), ("and",)]
        self.opened: dict[tuple[int, _Place], Formula] = {}
        self.work = 0

    def spend(self, amount: int) -> None:
        self.work += amount
        self.require_room(0, 0)

    def require_room(self, work: int, nodes: int) -> None:
        if self.work + work > _WORK or len(self.nodes) + nodes > 4 * limits.AUTOMATON_STATES:
            raise _RefusedError(
                f"an automaton too large to build (the limit is {limits.AUTOMATON_STATES:,} states)"
            )

    def copies(self, count: int) -> Iterator[None]:
        """Each copy of a repeated part costs what the first did, so too many are refused right after that one."""
        work, nodes = self.work, len(self.nodes)
        for made in range(count):
            if made == 1:
                self.require_room((count - 1) * (self.work - work), (count - 1) * (len(self.nodes) - nodes))
            yield

    def node(self, *description: Any) -> int:
        self.spend(0)
        self.nodes.append(description)
        return len(self.nodes) - 1

    def sequence(self, items: Any, then: int, flags: int) -> int:
        """A node for: these items, followed by what `then` matches."""
        self.spend(1)
        for operator, argument in reversed(list(items)):
            then = self.item(operator, argument, then, flags)
        return then

    def item(self, operator: Any, argument: Any, then: int, flags: int) -> int:
        name = str(operator)
        if (name, argument) == ("LITERAL", ord(" ")) and self.characters.spaces_separate:
            return self.node("gap", then)
        if name in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
            read = self.node("read", self.characters.matched(operator, argument, flags), then)
            return self.node("or", read, then) if self.characters.allows_empty(operator, argument) else read
        if name == "BRANCH":
            return self.node("or", *(self.sequence(branch, then, flags) for branch in argument[1]))
        if name == "SUBPATTERN":
            _, added, removed, items = argument
            return self.sequence(items, then, compiler._combine_flags(flags, added, removed))
        if name in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, items = argument
            return self.repeat(least, most, items, then, flags)
        if name in ("ASSERT", "ASSERT_NOT") and argument[0] > 0:
            ahead = self.sequence(argument[1], _ANYTHING, flags)
            return self.node("and", ahead if name == "ASSERT" else self.node("not", ahead), then)
        if name == "FAILURE":
            return self.node("or")
        if name == "AT":
            return self.anchor(str(argument), then, flags)
        raise _RefusedError(_REFUSED.get(name, "a lookbehind, which is not supported"))

    def repeat(self, least: int, most: int, items: Any, then: int, flags: int) -> int:
        if most == parser.MAXREPEAT:
            rest = self.node("or")
            self.nodes[rest] = ("or", self.sequence(items, rest, flags), then)
        else:
            rest = then
            for _ in self.copies(most - least):
                rest = self.node("or", self.sequence(items, rest, flags), then)
        for _ in self.copies(least):
            rest = self.sequence(items, rest, flags)
        return rest

    def anchor(self, kind: str, then: int, flags: int) -> int:
        if "BOUNDARY" in kind:
            raise _RefusedError("a word boundary, which is not supported")
        if flags & re.MULTILINE and "\n" in self.characters.all:
            raise _RefusedError("an anchor in multi-line mode, which is not supported")
        if "BEGINNING" in kind:
            return self.node("start", then)
        last_newline = [self.node("read", frozenset("\n"), _END)] if kind == "AT_END" else []
        return self.node("and", self.node("or", _END, *last_newline), then)

    def both(self, a: Formula, b: Formula) -> Formula:
        self.spend(1 + len(a) * len(b) // 2)
        return frozenset(x | y for x in a for y in b if not any(~node in y for node in x))

    def negated(self, formula: Formula) -> Formula:
        result = _TRUE
        for conjunction in formula:
            result = self.both(result, frozenset(frozenset([~node]) for node in conjunction))
        return result

    def open(self, node: int, at: _Place, path: frozenset[int] = frozenset()) -> Formula:
        """What the rest of the word must satisfy at a node. A loop that reads nothing adds nothing."""
        if not path and (node, at) in self.opened:
            return self.opened[node, at]
        result: set[frozenset[int]] = set()
        stack, seen = [node], set(path)
        self.spend(8 + 64 * len(path))  # nested lookaheads are not memoised, and can branch at every level
        while stack:
            if (current := stack.pop()) in seen:
                continue
            seen.add(current)
            self.spend(1)
            kind, *parts = self.nodes[current]
            if kind in ("or", "start", "gap"):
                holds = {"or": True, "start": at is _Place.START, "gap": at is not _Place.INSIDE_A_LETTER}
                stack += parts if holds[kind] else []
            elif kind in ("read", "end"):
                result.add(frozenset([current]))
            elif kind == "not":
                result |= self.negated(self.open(parts[0], at))
            elif kind == "and":
                conjunction = _TRUE
                for part in parts:
                    conjunction = self.both(conjunction, self.open(part, at, path | {current}))
                result |= conjunction
        if not path:
            self.opened[node, at] = frozenset(result)
        return frozenset(result)

    def after(self, formula: Formula, character: str, at: _Place) -> Formula:
        result: set[frozenset[int]] = set()
        for conjunction in formula:
            rest = _TRUE
            for literal in conjunction:
                kind, *parts = self.nodes[max(literal, ~literal)]
                moved = self.open(parts[1], at) if kind == "read" and character in parts[0] else _FALSE
                moved = moved if literal >= 0 else self.negated(moved)
                rest = moved if rest is _TRUE else self.both(rest, moved)
            result |= rest
        self.spend(len(formula) // 2)
        return frozenset(result)

    def determinise(self, tree: Any) -> Automaton:
        number = {self.open(self.sequence(tree, _END, tree.state.flags), _Place.START): 0}
        queue, table = list(number), []
        for state in queue:
            row = []
            for name in self.alphabet:
                target = state
                for character in name[:-1]:
                    target = self.after(target, character, _Place.INSIDE_A_LETTER)
                target = self.after(target, name[-1], _Place.BETWEEN_LETTERS)
                if target not in number:
                    number[target] = len(number)
                    queue.append(target)
                row.append(number[target])
            table.append(row)
            self.spend(_WORK if len(number) > limits.AUTOMATON_STATES else 0)

        def holds_at_end(literal: int) -> bool:
            return literal == _END if literal >= 0 else ~literal != _END

        return Automaton.of(table, [any(all(map(holds_at_end, c)) for c in state) for state in queue])
