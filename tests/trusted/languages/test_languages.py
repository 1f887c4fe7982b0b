import itertools
import random
import re

import numpy as np
import pytest

from fpverify import InputError
from fpverify.forms.to_regex import to_regex
from fpverify.trusted.languages import classes, dfa
from fpverify.trusted.languages.automaton import Automaton
from fpverify.trusted.languages.regex import compile_regex
from fpverify.trusted.model.words import from_json, indices, parse, spell

WORDS = [w for n in range(6) for w in itertools.product(range(3), repeat=n)]


def members(automaton, words=WORDS):
    table, result = automaton.next.tolist(), []
    for word in words:
        state = automaton.starts[0]
        for letter in word:
            state = table[state][letter]
        result.append(bool(automaton.label[state]))
    return result


def matches(pattern, alphabet="abc"):
    return [bool(re.fullmatch(pattern, "".join(alphabet[c] for c in word))) for word in WORDS]


def random_regex(chance, depth):
    if depth == 0:
        return chance.choice(
            ["a", "b", "c", ".", "[ab]", "[^a]", r"\w", "", "a", "b", "^", "$", "(?i:A)", "d"]
        )
    shape = chance.choice(
        ["{}{}", "{}{}", "({}|{})", "({})*", "({})+?", "({})?", "({}){{1,2}}", "(?={}){}", "(?!{}){}"]
    )
    return shape.format(random_regex(chance, depth - 1), random_regex(chance, chance.randrange(depth)))


@pytest.mark.parametrize("seed", range(150))
def test_a_regex_means_what_it_means_to_python_and_can_be_written_back(seed):
    pattern = random_regex(random.Random(seed), 4)
    automaton = dfa.minimal(compile_regex(pattern, "abc"))
    assert members(automaton) == matches(pattern), pattern
    assert matches(to_regex(automaton, "abc")) == matches(pattern), pattern


def test_letters_with_long_or_special_names():
    alphabet = ["one", "+", "]"]
    automaton = compile_regex(r"(one\+)*\]?", alphabet)
    assert (
        members(automaton)
        == matches(r"(one\+)*\]?", alphabet)
        == matches(to_regex(automaton, alphabet), alphabet)
    )


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a)\1", "backreference"),
        ("(?<=a)b", "lookbehind"),
        (r"a\b", "word boundary"),
        ("a*+", "possessive"),
        ("(a", "not valid"),
        ("(?a)(?u)a", "not valid"),
        pytest.param("(?=((($){2,}){2,}){2,})", "too large", marks=pytest.mark.slow),
        pytest.param(".*a.{40}", "too large", marks=pytest.mark.slow),
        ("((a{999}){999}){999}", "too large"),
        ("(){999999999}", "too large"),
        ("(" * 5000 + ")" * 5000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_regex_is_refused_with_the_reason(pattern, reason):
    with pytest.raises(InputError, match=reason):
        compile_regex(pattern, "ab")


@pytest.mark.parametrize(
    ("pattern", "size", "letter_set", "period"),
    [
        ("a|bc", "finite", False, 3),
        ("", "finite", True, 1),
        ("(?!(a|b|ab|aab)$).*", "cofinite", False, 4),
        ("(aaa)*|(bbbbb)*", "neither", False, 15),
        (".*a", "neither", False, None),
        ("(?=.*a)(?=.*b).*", "neither", True, 1),
        ("(abc)*", "neither", False, 3),
        ("(..)*", "neither", False, 2),
        ("(..)*a.*", "neither", False, 2),
        ("a*b*", "neither", False, None),
    ],
)
def test_classes(pattern, size, letter_set, period):
    automaton = dfa.minimal(compile_regex(pattern, "abc"))
    assert (
        classes.size_class(automaton),
        classes.is_letter_set(automaton),
        classes.least_period(automaton),
    ) == (size, letter_set, period)


@pytest.mark.parametrize("period", [1, 2])
def test_cyclic_agrees_with_its_definition(period):
    chance, words = (
        np.random.default_rng(0),
        [w for n in range(9) for w in itertools.product(range(2), repeat=n)],
    )
    answers = set()
    for _ in range(150):
        automaton = dfa.minimal(Automaton.of(chance.integers(3, size=(3, 2)), chance.integers(2, size=3)))
        seen = {}
        signatures = ((len(w) % period, frozenset((c, i % period) for i, c in enumerate(w))) for w in words)
        truth = all(seen.setdefault(s, m) == m for s, m in zip(signatures, members(automaton, words)))
        assert classes.is_cyclic(automaton, period) == truth
        answers.add(truth)
    assert answers == {True, False}


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        ("abba", "abba"),
        ("a b^3 (ab)^2", "abbbabab"),
        ("ab^2", "abb"),
        (" a  b ", "ab"),
        ("", ""),
        ("ε", ""),
        ("((a b)^2 a)^2 b^0", "ababaababa"),
    ],
)
def test_words(text, letters):
    word = parse(text, ["a", "b"])
    assert "".join(word) == letters
    assert parse(str(word), "ab") == word == from_json(word.to_json(), "ab")


def test_any_names_survive_being_printed_and_read():
    alphabet, chance = ["a", "ab", "a b", "(", "^2", '"', "ε", "\x1b[0m"], np.random.default_rng(0)
    for _ in range(100):
        letters = np.repeat(chance.integers(len(alphabet), size=6), chance.integers(1, 4, 6))
        text = str(spell(np.tile(letters, 3), alphabet))
        assert text.isprintable()
        assert indices(parse(text, alphabet), alphabet).tolist() == letters.tolist() * 3


@pytest.mark.parametrize(
    "text",
    [
        "abc",
        "a^",
        "^2",
        "a^-1",
        "(a",
        "a)",
        "a^" + "9" * 5000,
        "(" * 99 + "a" + ")" * 99,
        "(a^1000000000000)^1000000000000",
    ],
    ids=lambda t: t[:9],
)
def test_bad_words(text):
    with pytest.raises(InputError, match="the word"):
        parse(text, "ab")
