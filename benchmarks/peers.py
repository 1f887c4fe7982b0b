"""What a user might write instead of fpverify, to ask whether all words of one length that end alike agree.

Usage: python benchmarks/peers.py z3|bitwuzla|cvc5|enumeration MODEL LENGTH
Exits 0 if they agree and 1 if not, like fpverify.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import plain


class Textbook:
    """The forward pass unrolled into one FPSort formula, with shared subterms and exp as a decision tree.

    One symbolic word is compared with the token of a sample word, and the last layer is worked out at the last
    position alone.
    """

    def __init__(self, model):
        self.model, self.lines, self.names = model, [], {}
        name = model["arithmetic"]["format"]
        self.round, (self.exponent, self.mantissa) = plain.rounder(name), plain.LAYOUTS[name]
        self.sort = f"(_ FloatingPoint {self.exponent} {self.mantissa + 1})"
        bias, codes = 2 ** (self.exponent - 1) - 1, np.arange((2**self.exponent - 1) << self.mantissa)
        field, fraction = np.divmod(codes, 2**self.mantissa)
        sizes = np.ldexp(
            fraction + (field > 0) * 2.0**self.mantissa, np.maximum(field, 1) - bias - self.mantissa
        )
        self.sizes = np.append(sizes, np.inf)
        with np.errstate(all="ignore"):
            arguments = np.concatenate([-self.sizes[:0:-1], self.sizes])
            results, first = np.unique(self.round(np.exp(arguments)), return_index=True)
        tree = self.tree(arguments[first], results)
        self.lines.append(f"(define-fun exp_table ((x {self.sort})) {self.sort} (ite (fp.isNaN x) x {tree}))")

    def number(self, value):
        bits = f"{np.searchsorted(self.sizes, abs(value)):0{self.exponent + self.mantissa}b}"
        return f"(fp #b{int(value < 0)} #b{bits[: self.exponent]} #b{bits[self.exponent :]})"

    def tree(self, thresholds, results):
        if (half := len(results) // 2) == 0:
            return self.number(results[0])
        below, above = (
            self.tree(thresholds[:half], results[:half]),
            self.tree(thresholds[half:], results[half:]),
        )
        return f"(ite (fp.lt x {self.number(thresholds[half])}) {below} {above})"

    def term(self, text):
        if text not in self.names:
            name = self.names[text] = f"t{len(self.names)}"
            self.lines.append(f"(declare-const {name} {self.sort}) (assert (= {name} {text}))")
        return self.names[text]

    def op(self, name, a, b):
        return self.term(f"(fp.{name} RNE {a} {b})")

    def sum(self, terms):
        total, *rest = terms
        for term in rest:
            total = self.op("add", total, term)
        return total

    def dot(self, a, b):
        return self.sum([self.op("mul", x, y) for x, y in zip(a, b)])

    def numbers(self, values):
        return [self.number(value) for value in self.round(np.array(values))]

    def plus(self, a, b):
        return [self.op("add", x, y) for x, y in zip(a, b)]

    def affine(self, part, x):
        return self.plus(
            [self.dot(self.numbers(row), x) for row in part["weight"]], self.numbers(part["bias"])
        )

    def layer(self, layer, xs, first):
        keys, values = ([self.affine(layer[name], x) for x in xs] for name in ("key", "value"))
        for i, x in list(enumerate(xs))[first:]:
            query = self.affine(layer["query"], x)
            terms = [self.term(f"(exp_table {self.dot(query, key)})") for key in keys[: i + 1]]
            denominator, zero = self.sum(terms), self.number(0)
            weights = [self.op("div", term, denominator) for term in terms]
            x = self.plus(x, [self.dot(weights, column) for column in zip(*values)])
            hidden = [
                self.term(f"(ite (fp.lt {h} {zero}) {zero} {h})") for h in self.affine(layer["ffn"][0], x)
            ]
            yield self.plus(x, self.affine(layer["ffn"][1], hidden))

    def query(self, length):
        a, b, separator, _ = map(self.numbers, self.model["embedding"])
        self.lines += [f"(declare-const b{i} Bool)" for i in range(length)]
        xs = [[self.term(f"(ite b{i} {y} {x})") for x, y in zip(a, b)] for i in range(length)] + [separator]
        for layer in self.model["layers"]:
            xs = list(self.layer(layer, xs, length if layer is self.model["layers"][-1] else 0))
        logits = self.affine(self.model["unembedding"], xs[-1])

        def wins(token):
            def keeps(x, y):
                return f"(or (fp.isNaN {x}) (fp.geq {x} {y}))"

            earlier = [f"(not {keeps(other, logits[token])})" for other in logits[:token]]
            return (
                f"(and {' '.join(earlier + [keeps(logits[token], other) for other in logits[token + 1 :]])})"
            )

        after_a, after_b = plain.logits(self.model, np.repeat([[0], [1]], length, axis=1)).argmax(axis=1)
        return "\n".join([*self.lines, f"(assert (not (ite b{length - 1} {wins(after_b)} {wins(after_a)})))"])


def for_other_solvers(model, source):
    """Their wheels take float16 as it is, and the other formats only once Z3 has lowered them to bit-vectors."""
    if model["arithmetic"]["format"] == "float16":
        return f"(set-logic QF_FP)\n{source}"
    import z3

    goal, printer = z3.Goal(), z3.Solver()
    goal.add(z3.parse_smt2_string(source))
    printer.add(z3.Then("simplify", "solve-eqs", "fpa2bv", "simplify")(goal).as_expr())
    lowered = re.sub(r"\b(bv[us](?:div|rem))_i\b", r"\1", printer.to_smt2())
    return "(set-logic QF_BV)\n" + lowered.replace("(check-sat)", "")


def with_z3(_, source):
    import z3

    solver = z3.SolverFor("QF_FP")
    solver.from_string(source)
    return str(solver.check())


def with_bitwuzla(model, source):
    import bitwuzla

    parser = bitwuzla.Parser(bitwuzla.TermManager(), bitwuzla.Options())
    parser.parse(for_other_solvers(model, source), True, False)
    return str(parser.bitwuzla().check_sat())


def with_cvc5(model, source):
    import cvc5

    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("fp-exp", "true")
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, for_other_solvers(model, source), "query")
    while not (command := parser.nextCommand()).isNull():
        command.invoke(solver, parser.getSymbolManager())
    return str(solver.checkSat())


def enumerate_all(model, length):
    """In batches, stopping at the first word whose token is not that of a^n or b^n."""
    expected = plain.logits(model, np.repeat([[0], [1]], length, axis=1)).argmax(axis=1)
    low = min(length, max(4, 14 - length.bit_length()))
    for high in range(2 ** (length - low)):
        words = np.empty((2**low, length), int)
        words[:, :low], words[:, low:] = (
            np.arange(2**low)[:, None] >> np.arange(low) & 1,
            [high >> i & 1 for i in range(length - low)],
        )
        if (plain.logits(model, words).argmax(axis=1) != expected[words[:, -1]]).any():
            return "sat"
    return "unsat"


def main(peer, path, length):
    model = json.loads(Path(path).read_text())
    if peer == "enumeration":
        return enumerate_all(model, int(length))
    return {"z3": with_z3, "bitwuzla": with_bitwuzla, "cvc5": with_cvc5}[peer](
        model, Textbook(model).query(int(length))
    )


if __name__ == "__main__":
    try:
        sys.exit({"unsat": 0, "sat": 1}.get(main(*sys.argv[1:]), 3))
    except Exception as error:  # Python would exit 1, which here is a verdict
        print(f"{sys.argv[1]}: {error!r:.200}", file=sys.stderr)
        sys.exit(4)
