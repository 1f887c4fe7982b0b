"""How well fpverify predicts PyTorch on the CPU.

Usage: python benchmarks/pytorch.py presets|distilgpt2|smollm2

Needs the `torch` extra, and `hub` for the last two. Exits 1 if a check of one of those fails.
"""

import copy
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fpverify
from fpverify.trusted.arithmetic.formats import PRESETS
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.trunk import Trunk, simulator

TRAINED = Path(__file__).parents[1] / "tests" / "data" / "trained"
LENGTH = 700
NAMES = {"alphabet": "a,b", "special": "<sep>,<eos>", "accept": "<eos>"}
PRETRAINED = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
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


def own_pass(decoder):
    """fpverify's own TorchDecoder, which calls PyTorch's kernels in the order of our forward pass."""
    from fpverify.search.explain.pytorch import TorchDecoder

    return decoder, lambda model, tokens: TorchDecoder(model).logits(tokens)


def cast(module, model):
    import torch

    return copy.deepcopy(module).to(getattr(torch, str(model.arithmetic.format))).eval()


def encoder(seed):
    """A random nn.TransformerEncoder with LayerNorm and GELU, and the logits of those modules."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", norm_first=seed % 2 == 1)
    modules = (
        nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
        nn.Embedding(4, 16),
        nn.Linear(16, 4),
    )

    def logits(model, tokens):
        body, embedding, head = (cast(module, model) for module in modules)
        x = embedding(torch.tensor(tokens))
        mask = nn.Transformer.generate_square_subsequent_mask(len(tokens), dtype=x.dtype)
        return head(body(x, mask=mask)).double().numpy()

    return fpverify.from_torch(*modules, causal=True, **NAMES), logits


def gpt2(seed, activation):
    """A random GPT-2, and the logits that transformers gives for it."""
    import torch
    import transformers

    torch.manual_seed(seed)
    sizes = {"vocab_size": 4, "n_positions": LENGTH, "n_embd": 16, "n_layer": 2, "n_head": 2}
    # With the default range of 0.02 the layers would add almost nothing to the embedding.
    config = transformers.GPT2Config(
        **sizes, initializer_range=0.2, activation_function=activation, bos_token_id=2, eos_token_id=3
    )
    module = transformers.GPT2LMHeadModel(config)

    def logits(model, tokens):
        return cast(module, model)(torch.tensor(tokens[None])).logits[0].double().numpy()

    with tempfile.TemporaryDirectory() as folder:
        module.save_pretrained(folder)
        return fpverify.from_pretrained(folder, **NAMES), logits


def agreement(pairs, settings):
    """For each kernel, the shares of prefixes with the same next token and with the same bits in all logits."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    matches = []
    for number, (decoder, their_logits) in enumerate(pairs):
        model = decoder.with_arithmetic(**settings)._model
        tokens = np.random.default_rng(number).integers(3, size=LENGTH)
        ours = Batch.along(Trunk(simulator(model), tokens), np.arange(1, LENGTH + 1)).logits()
        row = []
        for kernel in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH):
            with sdpa_kernel(kernel), torch.no_grad():
                theirs = their_logits(model, tokens)
            row += [ours.argmax(axis=1) == theirs.argmax(axis=1), (ours == theirs).all(axis=1)]
        matches.append(row)
    return np.mean(matches, axis=(0, 2))


def presets():
    """A table for each kind of model, from every prefix of one random sequence for each decoder."""
    encoders = [encoder(seed) for seed in range(4)]
    trained = [fpverify.Decoder.load(path) for path in sorted(TRAINED.glob("*-?x?.json"))]
    imported = [decoder for decoder, _ in encoders]
    kinds = {
        "transformers' GPT-2": [gpt2(seed, "gelu_new") for seed in range(4)],
        "transformers' GPT-2 with gelu_pytorch_tanh": [gpt2(seed, "gelu_pytorch_tanh") for seed in range(4)],
        "torch.nn.TransformerEncoder": encoders,
        "fpverify's own TorchDecoder": [own_pass(decoder) for decoder in trained + imported],
    }
    arithmetics = [*({"like": name} for name in PRESETS), {"like": "torch-float32", "format": "bfloat16"}]
    for kind, pairs in kinds.items():
        print(f"\nAgainst {kind}, {len(pairs) * LENGTH:,} cases:\n")
        print("| arithmetic | default kernel: token | all logits | math kernel: token | all logits |")
        print("|---|---|---|---|---|")
        for settings in arithmetics:
            shares = " | ".join(f"{share:.2%}" for share in agreement(pairs, settings))
            print(f"| {' '.join(settings.values())} | {shares} |", flush=True)


def command(*arguments):
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "fpverify", *arguments, "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout), time.monotonic() - began


def pretrained(name):
    import torch
    import transformers

    tokenizer, theirs = (
        kind.from_pretrained(name) for kind in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
    )
    words = [tokenizer.tokenize(prompt) for prompt in PROMPTS]
    with tempfile.TemporaryDirectory() as folder:
        path, letters = (
            f"{folder}/model.json",
            json.dumps(sorted({token for word in words for token in word})),
        )
        imported, seconds = command("import", name, "-o", path, "--alphabet", letters)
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
    must_agree = len(runs) if theirs.dtype == torch.float32 else 0.8 * len(runs)  # 16 bits have near ties
    return int(agreeing < must_agree or verdict["verdict"] != "refuted")


if __name__ == "__main__":
    sys.exit(presets() if sys.argv[1] == "presets" else pretrained(PRETRAINED[sys.argv[1]]))
