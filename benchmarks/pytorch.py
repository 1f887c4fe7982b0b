"""How well fpverify predicts PyTorch on the CPU.

Usage: python benchmarks/pytorch.py presets|distilgpt2

Needs the `torch` extra, and `hub` for distilgpt2. Exits 1 if a check of distilgpt2 fails.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fpverify
from fpverify.arithmetic.formats import PRESETS
from fpverify.simulator.batch import Batch
from fpverify.simulator.trunk import Trunk, simulator

TRAINED = Path(__file__).parents[1] / "tests" / "data" / "trained"
NAME = "distilbert/distilgpt2"
PROMPTS = [
    "The capital of France is",
    "Once upon a",
    "Hello, my name",
    "One, two, three,",
    "The quick brown fox",
    "I like to",
    "Water boils at",
    "She opened the",
    "In the beginning",
    "def main(",
    "Thank you very",
    "The president of the",
    "It was a dark and",
    "To be or not to",
    "Cats and",
    "New York",
    "He said that",
    "Monday, Tuesday,",
    "The answer is",
    "a b a b a",
]


def decoders():
    """The trained ones, which have no norms, and random encoders with LayerNorm and GELU."""
    import torch
    from torch import nn

    yield from (fpverify.Decoder.load(path) for path in sorted(TRAINED.glob("*-?x?.json")))
    for seed in range(4):
        torch.manual_seed(seed)
        layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", norm_first=seed % 2 == 1)
        modules = (
            nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
            nn.Embedding(4, 16),
            nn.Linear(16, 4),
        )
        yield fpverify.from_torch(*modules, alphabet="a,b", special="<sep>,<eos>", accept="<eos>")


def presets():
    """The next token after every prefix of one random sequence of 700 tokens for each decoder."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from fpverify.simulator.pytorch import TorchDecoder

    kernels, models = (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH), list(decoders())
    print(
        "| arithmetic | default kernel: token | all logits | math kernel: token | all logits |\n|---|---|---|---|---|"
    )
    for settings in [*({"like": name} for name in PRESETS), {"like": "torch-float32", "format": "bfloat16"}]:
        matches = []
        for number, decoder in enumerate(models):
            model = decoder.with_arithmetic(**settings)._model
            tokens = np.random.default_rng(number).integers(3, size=700)
            ours, row = Batch.along(Trunk(simulator(model), tokens), np.arange(1, 701)).logits(), []
            for kernel in kernels:
                with sdpa_kernel(kernel):
                    theirs = TorchDecoder(model).logits(tokens)
                row += [ours.argmax(axis=1) == theirs.argmax(axis=1), (ours == theirs).all(axis=1)]
            matches.append(row)
        shares = " | ".join(f"{share:.2%}" for share in np.mean(matches, axis=(0, 2)))
        print(f"| {' '.join(settings.values())} | {shares} |", flush=True)


def command(*arguments):
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "fpverify", *arguments, "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout), time.monotonic() - began


def distilgpt2():
    import torch
    import transformers

    tokenizer, theirs = (
        kind.from_pretrained(NAME) for kind in (transformers.AutoTokenizer, transformers.GPT2LMHeadModel)
    )
    words = [tokenizer.tokenize(prompt) for prompt in PROMPTS]
    with tempfile.TemporaryDirectory() as folder:
        path, letters = (
            f"{folder}/model.json",
            json.dumps(sorted({token for word in words for token in word})),
        )
        imported, seconds = command("import", NAME, "-o", path, "--alphabet", letters)
        print(f"import: {seconds:.0f} s, logits within {imported['gap']:.1e}")
        runs = [command("run", path, " ".join(map(json.dumps, word))) for word in words]
        best = [int(theirs(torch.tensor([tokenizer(p).input_ids])).logits[0, -1].argmax()) for p in PROMPTS]
        agreeing = sum(
            run["tokens"] == [token] for (run, _), token in zip(runs, tokenizer.convert_ids_to_tokens(best))
        )
        print(
            f"run: PyTorch's token on {agreeing} of {len(runs)} prompts, {np.median([s for _, s in runs]):.1f} s each"
        )
        verdict, seconds = command("collapse", path, "--bound", "8", "--replay", "torch")
        print(
            f"collapse --bound 8: {verdict['verdict']} in {seconds:.0f} s; in PyTorch: {verdict.get('replay')}"
        )
    print(f"largest process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MiB")
    return int(agreeing < len(runs) or verdict["verdict"] != "refuted")


if __name__ == "__main__":
    sys.exit({"presets": presets, "distilgpt2": distilgpt2}[sys.argv[1]]())
