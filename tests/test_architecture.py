"""Imports run one way, the checker needs no engine, and one module talks to Z3."""

import ast
import subprocess
import sys

from helpers import DATA, ROOT

import fpverify

ORDER = [
    ["errors", "limits", "files", "validation", "extras"],
    ["arithmetic"],
    ["model"],
    ["simulator", "smt", "languages"],
    ["claims"],
    ["checker"],
    ["engines"],
    ["constructions"],
    ["runtime", "decoder"],
    ["api"],
    ["building", "importing"],
    ["suites", "sweeps"],
    ["pictures"],
    ["reports"],
    ["catalogue", "cli", "__init__", "__main__", "pytest_plugin"],
]
RANK = {name: rank for rank, names in enumerate(ORDER) for name in names}


def imports():
    """(file, the part of the package that it is in, a module that it imports)"""
    for path in (ROOT / "fpverify").rglob("*.py"):
        part = path.relative_to(ROOT / "fpverify").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, part, (base + alias.name).split(".")) for alias in node.names)


def test_imports_run_one_way():
    upward = [
        (path.name, module)
        for path, part, module in imports()
        if module[0] == "fpverify" and RANK.get([*module, ""][1], len(ORDER) - 1) > RANK[part]
    ]
    assert upward == []


def test_one_module_imports_z3():
    assert {path.relative_to(ROOT).as_posix() for path, _, module in imports() if module[0] == "z3"} == {
        "fpverify/smt/session.py"
    }


def test_checking_certificates_loads_no_engine():
    program = (
        "import sys; sys.modules['fpverify.engines'] = None; import fpverify\n"
        "assert sys.argv[1:] and all(fpverify.check(p, timeout=None, memory=None) for p in sys.argv[1:])"
    )
    subprocess.run([sys.executable, "-c", program, *(DATA / "certificates").glob("*.json")], check=True)


def test_every_public_name_loads():
    assert all(getattr(fpverify, name) is not None for name in fpverify.__all__)
