"""What a release promises to programs, recorded so that every later commit can be held against it.

Usage, in a checkout of the release: python tests/releases.py tests/data/releases/COMMIT

A release promises its stored files, and the names, flags, keys and examples that its manual shows. So a name that the
manual does not show is not recorded. A recorded folder is never regenerated.
"""

import contextlib
import dataclasses
import functools
import inspect
import io
import itertools
import json
import re
import shlex
import shutil
import sys
import tempfile
import typing
from pathlib import Path

import numpy as np
from helpers import DATA, HERE, PAGES, ROOT, blocks, commands_in, example, modern_model, varied_model

import fpverify
from fpverify import Decoder
from fpverify.interface.cli import commands, execute
from fpverify.trusted.arithmetic.formats import SETTINGS

OPERATORS = ("__add__", "__mul__", "__iter__", "__bool__", "_repr_html_")
FACTS = ("verdict", "bound", "least", "shortest", "checked_up_to", "words", "outputs", "families", "dfa")
"""The keys of a checked certificate whose values must never change."""

NAMES = "--alphabet a,b --special <sep>,<eos> --separator <sep> --accept <eos>"
COMMAND_LINES = [
    "--help",
    "--version",
    "examples",
    "examples majority",
    "run majority 'a^20 b^30' --trace --steps 2 --json",
    "run blocks.json ab --json",
    "run stored.json ab --json",
    "run majority abc",
    "collapse contains-a --json --certificate saved.json",
    "check saved.json --json --smtlib query.smt2",
    "check forged.json --json",
    "check missing.json",
    "collapse majority --rounding up --json",
    "collapse majority --bound 3 --up-to 8 --json",
    "collapse majority --engine saturation --json",
    "collapse ranges.json --bound 10 --engine smt --counterexample one.json --json",
    "collapse majority --up-to 5",
    "assumption contains-a --json",
    "assumption contains-a --over all --json",
    "assumption contains-a --format e4m3 --rounding up --steps 2 --over finite --json",
    "assumption overflowing.json --json",
    "recognizes contains-a --regex .*a.* --json",
    "recognizes contains-a --regex a.* --like torch-float16 --replay torch --json",
    "recognizes contains-a --words a,aa,ab,ba --up-to 2 --json",
    "recognizes contains-a --dfa dfa.json --inputs a.* --json",
    "recognizes contains-a --regex .*a.* --engine pumping --json",
    "recognizes trained --formula '#[a] > 0' --up-to 12 --any-kernel --json",
    "encode majority",
    "collapse majority --format e3m2 --rounding up --proof proof --json",
    "language contains-a --json",
    "equivalent contains-a --other-format bfloat16 --json",
    "equivalent majority --other-format e3m2 --json",
    "build --alphabet ab --regex (ab)* -o built.json --json",
    "build --alphabet ab --regex a*b* -o none.json",
    "prove suite.toml --junit suite.xml --json",
    "prove surprise.toml --no-certificates --json",
    "sweep collapse majority --format e3m2 --rounding nearest-even,up --csv cells.csv --latex t.tex --json",
    "sweep collapse majority --engine saturation --json",
    "plot margin majority aab -o margin.svg",
    "plot denominators majority aab -o denominators.png",
    "plot dfa contains-a -o language.dot",
    f"import gpt2 -o imported.json {NAMES} --no-compare --json",
]

SUITE = """version = 1

[[claim]]
name = "a model beside the suite"
model = "stored.json"
question = "run"
word = "a b^2"
expect = "accepted"

[[claim]]
name = "settings, limits and keys to show"
model = "majority"
format = "e3m2"
rounding = "up"
question = "collapse"
bound = 11
up-to = 12
engine = "auto"
timeout = 30
memory = "1GiB"
expect = "proved"
shows = { up_to = 12 }

[[claim]]
name = "a construction"
build = { alphabet = "ab", words = ["ab"], construction = "finite" }
question = "recognizes"
expect = "proved"

[[claim]]
name = "a second model"
model = "contains-a"
other = "majority"
other_format = "e3m2"
question = "equivalent"
expect = "refuted"

[[claim]]
name = "a DFA"
model = "contains-a"
question = "recognizes"
dfa = { start = 0, accepting = [1], next = [{ a = 1, b = 0 }, { a = 1, b = 1 }] }
expect = "proved"
"""


def is_shown(name):
    """Whether the manual has it in a piece of code, in a line of its own or between backticks."""
    return name in OPERATORS or name in _shown_words()


@functools.cache
def _shown_words():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    words = {*re.findall(r"\w+", code), *re.findall(r"-[-\w]+", code)}
    settings = {f"{prefix}{name}" for name in SETTINGS for prefix in ("--", "--other-", "other_")}
    return words | settings | {flag.lstrip("-").replace("-", "_") for flag in words}


def shown_interface():
    """`python_interface` and `flags`, less what the manual does not show. It shows positional arguments by place."""

    def shown(listed):
        return listed and {k: v for k, v in listed.items() if is_shown(k) or "POSITIONAL" in v["kind"]}

    found = python_interface()
    python = {
        "functions": {name: shown(listed) for name, listed in found["functions"].items() if is_shown(name)},
        "members": {
            kind: {name: shown(listed) for name, listed in own.items() if is_shown(name)}
            for kind, own in found["members"].items()
        },
        "bases": {kind: [*filter(is_shown, bases)] for kind, bases in found["bases"].items()},
    }
    return python, {
        command: {flag: about for flag, about in own.items() if is_shown(flag) or flag.startswith("argument")}
        for command, own in flags().items()
    }


def parameters(function):
    """Each name with its kind and default. Keywords that a TypedDict lists count one by one."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        default = None if parameter.default is parameter.empty else repr(parameter.default)
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            (keywords,) = typing.get_args(parameter.annotation)
            found |= {key: {"kind": "KEYWORD_ONLY", "default": "..."} for key in keywords.__annotations__}
        else:
            found[name] = {"kind": parameter.kind.name, "default": default}
    return found


def members(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    found = dict.fromkeys(name for name in fields if not name.startswith("_"))
    for name in (name for base in kind.__mro__ if "fpverify" in base.__module__ for name in vars(base)):
        if name in OPERATORS or not name.startswith("_"):
            member = getattr(kind, name)
            found[name] = parameters(member) if inspect.isfunction(member) else None
    return found


def python_interface():
    named = {name: getattr(fpverify, name) for name in fpverify.__all__}
    named["Run.trace[0]"] = type(fpverify.run("majority", "a", trace=True).trace[0])
    named["Report.claims[0]"] = typing.get_args(typing.get_type_hints(fpverify.Report)["claims"])[0]
    functions = {name: parameters(item) for name, item in named.items() if inspect.isfunction(item)}
    functions |= {name: parameters(named[name]) for name in ("Word", "Family")}
    classes = {name: item for name, item in named.items() if inspect.isclass(item)}
    return {
        "functions": functions,
        "members": {name: members(kind) for name, kind in classes.items()},
        "bases": {name: [base.__name__ for base in kind.__mro__[1:]] for name, kind in classes.items()},
    }


def flags(command=commands, path="fpverify"):
    """For each command, its options by spelling and its arguments by place."""
    own, place = {}, 0
    for parameter in command.params:
        about = parameter.to_info_dict()
        kept = {key: about.get(key) for key in ("required", "nargs", "is_flag", "default")}
        if about["param_type_name"] == "argument":
            place += 1
            own[f"argument {place}"] = kept
        else:
            own |= dict.fromkeys([*about["opts"], *about["secondary_opts"]], kept)
    found = {path: own}
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{path} {name}")
    return found


def keys(data, place=""):
    """The type at each place of a JSON value. The entries of a list share one place."""
    kind = "number" if type(data) in (int, float) else type(data).__name__
    found = {place: kind}
    if isinstance(data, dict):
        for key, value in data.items():
            found |= keys(value, f"{place}.{key}")
    elif isinstance(data, list):
        for entry in data:
            found |= keys(entry, f"{place}[]") if isinstance(entry, dict) else {}
    return found


def answer(line):
    """The exit code, the JSON keys and the new files of a command line, run in the current folder."""
    before = set(Path().iterdir())
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
        code = execute(shlex.split(line))
    written = sorted(path.name for path in set(Path().iterdir()) - before)
    return {
        "exit": code,
        "keys": keys(json.loads(out.getvalue())) if "--json" in line else {},
        "files": written,
    }


def facts(certificate):
    found = fpverify.check(certificate, **HERE).to_json()
    return {key: found[key] for key in ("valid", *FACTS) if key in found}


def models_with_each_block():
    """By name. Between them they have every key of a model file, and every value of its keywords."""
    wanted = {
        "hard=leftmost",
        "hard=rightmost",
        "hard=average",
        "strict",
        "window",
        "key_heads",
        "gate",
        "parallel",
    }
    wanted |= {"activation=silu", "activation=gelu", "activation=gelu-tanh", "classifier", "softmax=online"}
    wanted |= {
        "place=before",
        "place=after",
        "type=rms",
        "type=layer",
        "type=sinusoidal",
        "start=<s>",
        "final_norm",
    }
    for seed in itertools.count():
        model = varied_model(seed, ("e4m3", "float16"), (2,))
        text = re.sub(r'": "', "=", json.dumps(model))
        if found := {block for block in wanted if f'"{block}"' in text}:
            wanted -= found
            yield f"varied-{seed}", model
        if not wanted:
            break
    for pairs in ("halves", "neighbours"):
        rotary = json.loads((DATA / "networks" / "majority-1x16.json").read_text())
        rotary["layers"][0]["rotary"] = {"pairs": pairs, "base": 100, "dimensions": 4, "slowdowns": [1, 3]}
        yield f"rotary-{pairs}", rotary
    yield "periodic", example("majority") | {"positions": [[0.5], [-0.25]]}
    for name in ("e4m3fn", "e2m1fn"):
        yield name, example("majority") | {"arithmetic": {"format": name}}
    yield "preset", example("contains-a", like="flash-bfloat16")


def write_files(folder):
    """Models, weights and suites as this release writes or reads them."""
    import torch
    import transformers

    folder.mkdir()
    torch.manual_seed(0)
    sizes = {"vocab_size": 4, "n_positions": 8, "n_embd": 4, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=2, eos_token_id=3)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder / "gpt2")
    Decoder.from_json(modern_model(14)).save(folder / "blocks.json")
    for name, model in models_with_each_block():
        Decoder.from_json(model).save(folder / f"block-{name}.json")
    Decoder.load(ROOT / "proofs" / "models" / "ranges.json").save(folder / "ranges.json")
    overflowing = example("contains-a")
    overflowing["layers"][0]["query"]["bias"] = [1000]
    Decoder.from_json(overflowing).save(folder / "overflowing.json")
    with tempfile.TemporaryDirectory() as large:
        config = transformers.GPT2Config(**sizes | {"n_positions": 4096}, bos_token_id=2, eos_token_id=3)
        model = transformers.GPT2LMHeadModel(config)
        model.transformer.ln_f.bias.data = 100 * model.lm_head.weight.data[3]
        model.save_pretrained(large)
        names = {"alphabet": "a,b", "special": "<sep>,<eos>", "separator": "<sep>", "accept": "<eos>"}
        fpverify.from_pretrained(large, **names, compare=False).save(folder / "stored.json")
    fpverify.from_pretrained(folder / "gpt2", **names).save(folder / "from-folder.json")
    (folder / "dfa.json").write_text(json.dumps(fpverify.language("contains-a").to_json()))
    (folder / "forged.json").write_text(
        json.dumps(fpverify.collapse("contains-a").certificate() | {"verdict": "proved"})
    )
    (folder / "suite.toml").write_text(SUITE)
    heading, first_claim, *_ = SUITE.split("\n\n")
    (folder / "surprise.toml").write_text(f"{heading}\n\n{first_claim.replace('accepted', 'rejected')}")


def lattice_verdicts():
    networks, lattice = DATA / "networks", {"engine": "lattice"}
    yield "lattice", fpverify.recognizes("trained", formula="#[a] > 0", up_to=20, **lattice)
    yield "lattice-prefix", fpverify.recognizes(networks / "starts-a-3x16.json", "a.*", up_to=8, **lattice)
    yield "lattice-collapse", fpverify.collapse("trained", bound=2, up_to=9, inputs="a.*", **lattice)
    majority = {"model": networks / "majority-1x16.json", "formula": "#[a] > #[b]"}
    yield "horizon", fpverify.recognizes(**majority)
    yield "any-kernel-horizon", fpverify.recognizes(**majority, any_kernel=True)
    yield "any-kernel", fpverify.recognizes("trained", ".*a.*", up_to=20, any_kernel=True)
    yield "any-kernel-collapse", fpverify.collapse("trained", bound=2, up_to=9, inputs="a.*", any_kernel=True)
    yield (
        "any-kernel-unknown",
        fpverify.recognizes(**majority, like="torch-bfloat16", any_kernel=True, **lattice),
    )
    placed = json.loads(majority["model"].read_text())
    placed["positions"] = {"type": "learned", "table": (np.eye(12, 16) / 64).tolist()}
    yield (
        "any-kernel-positions",
        fpverify.recognizes(Decoder.from_json(placed), formula="#[a] > #[b]", any_kernel=True),
    )


def verdicts(files):
    """Evidence of every kind, and with every option."""
    load = Decoder.load
    up, ranges = load("majority", format="e3m2", rounding="up"), files / "ranges.json"
    yield "stored-weights", fpverify.recognizes(files / "stored.json", ".*", up_to=2)
    yield "enumeration", fpverify.recognizes("contains-a", ".*a.*", up_to=5, engine="enumeration")
    yield "invariant", fpverify.recognizes("contains-a", ".*a.*", engine="invariant")
    yield "identity", fpverify.equivalent("majority")
    yield "pumping", fpverify.collapse("contains-a", engine="pumping")
    yield (
        "bounded-families",
        fpverify.collapse(load("contains-a", sum="pairwise"), engine="pumping", timeout=9),
    )
    yield "weights", fpverify.collapse(ranges, bound=10, engine="smt")
    yield "vectors", fpverify.assumption("two-layer", over="finite")
    yield "cases", fpverify.check(DATA / "certificates" / "v1-cases.json").verdict
    yield "boxed-cases", fpverify.check(DATA / "certificates" / "v1-boxed-cases.json").verdict
    yield from lattice_verdicts()
    yield "every-step", fpverify.collapse(up, steps="all")
    yield "every-step-pair", fpverify.collapse(up, bound=4, steps="all")
    yield "growing-steps", fpverify.recognizes("contains-a", ".*a.*", steps="n", up_to=3, inputs=".+")
    yield "word-list", fpverify.recognizes("contains-a", words=["a", "aa", "ab", "ba"], up_to=2)
    yield "dfa", fpverify.recognizes("contains-a", dfa=json.loads((files / "dfa.json").read_text())["dfa"])
    yield "bad-score", fpverify.assumption(files / "overflowing.json")
    yield "scores-automaton", fpverify.assumption(up, engine="automaton")
    yield "scores-unrolled", fpverify.assumption(up, up_to=2, engine="smt")
    yield "vectors-solver", fpverify.assumption("contains-a", over="all", engine="smt")
    yield "finite-solver", fpverify.assumption(up, over="finite", engine="smt")
    yield "collapse-unrolled", fpverify.collapse(up, bound=11, up_to=12, engine="smt")
    yield "ranges-unrolled", fpverify.collapse(ranges, bound=11, up_to=12, engine="smt")
    yield "solver-families", fpverify.collapse("contains-a", engine="smt")
    yield "automaton-steps", fpverify.collapse(up, steps=3, engine="automaton")
    yield "automaton-language", fpverify.language(up, engine="automaton")
    yield "automaton-equivalent", fpverify.equivalent(up, load("majority", format="e3m3"), engine="automaton")
    yield "online", fpverify.recognizes(load("contains-a", like="flash-float16"), ".*a.*", up_to=4)
    yield "preset", fpverify.recognizes(load("contains-a", like="torch-bfloat16"), ".*a.*")
    for order in ("pairwise", "exact"):
        yield (
            f"invariant-{order}",
            fpverify.recognizes(load("contains-a", sum=order), ".*a.*", engine="invariant"),
        )
        yield f"saturation-{order}", fpverify.collapse(load("majority", sum=order), engine="saturation")
    for option in ("exact-first-layer", "splits"):
        earlier = DATA / "releases" / "0dfb8b0" / "certificates" / f"saturation-{option}.json"
        yield earlier.stem, fpverify.check(earlier).verdict


def logits_of(path):
    decoder = Decoder.load(path)
    return fpverify.run(decoder, "abba" if "b" in decoder.alphabet else "aaaa").logits


def record(folder):
    folder.mkdir(parents=True)
    write_files(folder / "files")
    (folder / "certificates").mkdir()
    for name, verdict in verdicts(folder / "files"):
        verdict.save(folder / "certificates" / f"{name}.json")
    certificates = (folder / "certificates").iterdir()
    models = ["blocks.json", "stored.json", "overflowing.json", "from-folder.json"]
    models += sorted(path.name for path in (folder / "files").glob("block-*"))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(folder / "files", scratch, dirs_exist_ok=True)
        answers = {line: answer(line) for line in COMMAND_LINES}
        logits = {name: np.array(logits_of(name)).astype(str).tolist() for name in models}
    python, shown_flags = shown_interface()
    recorded = {
        "python": python,
        "flags": shown_flags,
        "commands": {page.name: commands_in(page) for page in PAGES if commands_in(page)},
        "programs": {page.name: blocks(page, "python") for page in PAGES if blocks(page, "python")},
        "answers": answers,
        "logits": logits,
        "facts": {
            path.relative_to(folder.parents[1]).as_posix(): facts(path) for path in sorted(certificates)
        },
    }
    for name, part in recorded.items():
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
