"""A Hugging Face folder computes what transformers makes of it, or is refused by name."""

import json
import shutil
import sys

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file, save_model
from test_importing import NAMES, WORDS, gpt2, ids
from tokenizers import processors

import fpverify
from fpverify import InputError
from fpverify.interface.importing import keys
from fpverify.interface.importing.gpt2 import Gpt2

CONFIG, GENERATION, WEIGHTS = "config.json", "generation_config.json", "model.safetensors"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    return folder, gpt2(folder, vocab_size=6)


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "gpt2")


def edit(path, *removed, **changes):
    data = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({key: value for key, value in data.items() if key not in removed} | changes))


def add_tensors(folder, tensors):
    save_file(load_file(folder / WEIGHTS) | tensors, folder / WEIGHTS, {"format": "pt"})


def loaded(folder):
    return transformers.GPT2LMHeadModel.from_pretrained(folder).eval()


def assert_same_logits(folder, model):
    decoder = fpverify.from_pretrained(folder, **NAMES)
    assert decoder.gap < 1e-4
    for word in WORDS:
        theirs = model(ids(word)[None], return_dict=True).logits[0, -1].detach().numpy()
        assert np.abs(fpverify.run(decoder, word).logits[0] - theirs).max() < 1e-4


def assert_refused(folder, message):
    with pytest.raises(InputError, match=message):
        fpverify.from_pretrained(folder, **NAMES, compare=False)


def test_the_aliases_are_those_of_transformers():
    assert {alias: key for key, alias in Gpt2.ALIASES.items()} == transformers.GPT2Config.attribute_map


def test_the_defaults_are_those_of_transformers():
    theirs, ours = transformers.GPT2Config().to_dict(), Gpt2().model_dump(exclude={"eos_token_id"})
    assert ours == {key: theirs.get(key) for key in ours}


def test_every_key_that_transformers_writes_is_allowed():
    keys.GPT2.check(transformers.GPT2Config().to_dict(), ["model_type", *Gpt2.model_fields], CONFIG)
    defaults = transformers.GenerationConfig().to_dict()
    keys.GENERATION.check(defaults, ["eos_token_id"], GENERATION)
    keys.GENERATION.check(transformers.GenerationConfig._get_default_generation_params(), [], GENERATION)
    older = {"force_bos_token_to_be_generated", "forced_decoder_ids", "generation_kwargs"}
    assert set(keys.GENERATION.neutral) - set(defaults) == older


@pytest.mark.parametrize(("alias", "key"), transformers.GPT2Config.attribute_map.items())
@pytest.mark.parametrize("both", [False, True])
@pytest.mark.sampled
def test_an_alias_is_read_and_wins(folder, saved, alias, key, both):
    edit(folder / CONFIG, key, **{alias: getattr(saved[1].config, key)})
    if both:
        edit(folder / CONFIG, **{key: 4})
    assert_same_logits(folder, loaded(folder))


@pytest.mark.parametrize(
    "changes",
    [
        {"n_ctx": 3, "_num_labels": 1, "task_specific_params": {"text-generation": {"do_sample": True}}},
        {"is_causal": True, "pruned_heads": {}, "torchscript": True, "is_decoder": False},
        {"attn_implementation": "eager", "reorder_and_upcast_attn": True},
        {"resid_pdrop": 0.9, "chunk_size_feed_forward": 1, "use_cache": False, "return_dict": False},
    ],
)
def test_harmless_keys_change_nothing(folder, saved, changes):
    edit(folder / CONFIG, **changes)
    assert_same_logits(folder, saved[1])


@pytest.mark.parametrize("value", [False, None])
def test_attention_that_is_not_causal_is_refused(folder, saved, value):
    edit(folder / CONFIG, is_causal=value, attn_implementation="eager")
    word = ids("abba")[None]
    assert not torch.allclose(loaded(folder)(word).logits, saved[1](word).logits, atol=1e-3)
    assert_refused(folder, "is_causal")


@pytest.mark.parametrize(
    "change",
    [
        {"sliding_window": 2},
        {"layer_types": ["sliding_attention"] * 2},
        {"configuration_files": ["config.4.0.0.json"]},
        {"attn_implementation": "flex_attention"},
        {"pruned_heads": {"0": [1]}},
        {"vocab_size": 5},
        {"n_positions": 8},
        {"max_position_embeddings": 8},
        {"n_embd": 4},
        {"n_inner": 8},
        {"num_attention_heads": "2"},
        {"transformers_weights": "../model.safetensors"},
        {"transformers_weights": "adapter_model.bin"},
    ],
)
def test_a_key_that_cannot_be_followed_is_named(folder, change):
    edit(folder / CONFIG, **change)
    assert_refused(folder, next(iter(change)))


def generated(model, word):
    prompt = ids(word)[None]
    output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=4, do_sample=False)
    return output[0, prompt.shape[1] :].tolist()


@pytest.mark.parametrize("file", [CONFIG, GENERATION])
@pytest.mark.parametrize(
    "change",
    [
        {"repetition_penalty": 5.0},
        {"no_repeat_ngram_size": 1},
        {"suppress_tokens": [0]},
        {"begin_suppress_tokens": [0]},
        {"bad_words_ids": [[0]]},
        {"sequence_bias": [[[1], 9.0]]},
        {"forced_bos_token_id": 0},
        {"forced_eos_token_id": 3},
        {"min_length": 5},
        {"min_new_tokens": 2},
        {"num_beams": 2},
        {"penalty_alpha": 0.6},
        {"stop_strings": ["a"]},
        {"a_future_setting": 1},
    ],
)
def test_decoding_that_is_not_greedy_is_refused(folder, file, change):
    edit(folder / file, **change)
    assert_refused(folder, f"{file}.*{next(iter(change))}")


@pytest.mark.parametrize(
    ("in_config", "in_generation"),
    [
        (3, None),
        ([3, 4, 5], None),
        (3, {"eos_token_id": [2, 4, 5]}),
        ([2, 3, 4, 5], {}),
        (3, {"eos_token_id": [5, 50256], "do_sample": True, "top_k": 2, "temperature": 0.5, "min_length": 0}),
    ],
)
@pytest.mark.sampled
def test_generation_ends_where_that_of_transformers_does(folder, in_config, in_generation):
    edit(folder / "vocab.json", a=0, b=1, s=2, x=3, y=4)
    edit(folder / CONFIG, eos_token_id=in_config)
    (folder / GENERATION).unlink()
    if in_generation is not None:
        edit(folder / GENERATION, **in_generation)
    model, names = loaded(folder), ["a", "b", "s", "x", "y", "<5>"]
    decoder = fpverify.from_pretrained(folder, alphabet="a,b", separator="s")
    ending = np.atleast_1d(model.generation_config.eos_token_id or []).tolist()
    assert decoder.to_json()["accept"] == [name for i, name in enumerate(names) if i in ending]
    for word in WORDS:
        assert list(fpverify.run(decoder, word, steps=4).tokens) == [names[i] for i in generated(model, word)]


def test_an_end_token_must_be_an_id(folder):
    edit(folder / GENERATION, eos_token_id="<eos>")
    assert_refused(folder, "generation_config.json.eos_token_id")


@pytest.mark.parametrize(
    ("declared", "stored"),
    [
        ({"dtype": "bfloat16"}, torch.float32),
        ({"torch_dtype": "float16"}, torch.float32),
        ({"dtype": "float32", "torch_dtype": "float16"}, torch.bfloat16),
        ({}, torch.bfloat16),
    ],
)
def test_the_arithmetic_follows_the_dtype_that_transformers_loads(folder, declared, stored):
    edit(folder / CONFIG, "dtype", **declared)
    add_tensors(folder, {key: value.to(stored) for key, value in load_file(folder / WEIGHTS).items()})
    preset = str(loaded(folder).dtype).replace(".", "-")
    decoder = fpverify.from_pretrained(folder, **NAMES)
    assert (decoder.gap < 1e-4) == (preset == "torch-float32") and decoder.gap < 0.1
    assert decoder.arithmetic == decoder.with_arithmetic(like=preset).arithmetic


@pytest.mark.parametrize("key", ["transformer.h.0.attn.c_attn.bias", "transformer.ln_f.bias"])
def test_mixed_weights_get_the_dtype_that_transformers_loads_them_in(folder, key):
    edit(folder / CONFIG, "dtype")
    add_tensors(folder, {key: load_file(folder / WEIGHTS)[key].half()})
    decoder = fpverify.from_pretrained(folder, **NAMES, compare=False)
    assert f"torch.{decoder.arithmetic['format']}" == str(loaded(folder).dtype)


def test_a_checkpoint_that_transformers_runs_otherwise_is_refused(folder, monkeypatch):
    monkeypatch.setattr(transformers.activations.NewGELUActivation, "forward", lambda _, x: x.relu())
    with pytest.raises(InputError, match="the checkpoint, in float32, computes another function"):
        fpverify.from_pretrained(folder, **NAMES)


@pytest.mark.parametrize("name", ["other.safetensors", "other.safetensors.index.json"])
def test_the_weights_that_the_config_names_are_read(folder, name):
    tensors = {key: -value for key, value in load_file(folder / WEIGHTS).items()}
    save_file(tensors, folder / "other.safetensors", {"format": "pt"})
    index = {"metadata": {}, "weight_map": dict.fromkeys(tensors, "other.safetensors")}
    edit(folder / "other.safetensors.index.json", **index)
    edit(folder / CONFIG, transformers_weights=name)
    assert_same_logits(folder, loaded(folder))


def test_tied_weights_may_be_stored_as_the_head(folder, saved):
    save_model(saved[1], folder / WEIGHTS)
    assert "transformer.wte.weight" not in load_file(folder / WEIGHTS)
    assert_same_logits(folder, saved[1])


def test_a_tied_head_that_differs_is_used_as_it_is(folder):
    add_tensors(folder, {"lm_head.weight": torch.linspace(-1, 1, 48).reshape(6, 8)})
    assert_same_logits(folder, loaded(folder))


@pytest.mark.parametrize(
    "rename",
    [
        lambda key: f"_orig_mod.{key}",
        lambda key: key.replace("transformer.", "transformer._orig_mod."),
        lambda key: key.replace("h.1.", "h.1._orig_mod."),
        lambda key: key.replace("transformer.", "_orig_mod."),
        lambda key: key.removeprefix("transformer."),
    ],
)
def test_the_prefixes_of_wrappers_are_dropped(folder, saved, rename):
    save_file({rename(key): value for key, value in load_file(folder / WEIGHTS).items()}, folder / WEIGHTS)
    assert_same_logits(folder, saved[1])


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("wte.weight", torch.zeros(6, 8), "the same weight"),
        ("_orig_mod.transformer.ln_f.bias", torch.zeros(8), "the same weight"),
        ("lm_head.weight", torch.zeros(6, 8, dtype=torch.int8), "lm_head.weight.* I8"),
        ("lm_head.bias", torch.zeros(6), "lm_head.bias"),
        ("transformer.lm_head.weight", torch.zeros(6, 8), "transformer.lm_head.weight"),
    ],
)
def test_no_tensor_is_passed_over(folder, key, tensor, message):
    add_tensors(folder, {key: tensor})
    assert_refused(folder, message)


def test_stored_masks_are_ignored(folder):
    add_tensors(folder, {"transformer.h.0.attn.bias": torch.ones(1, 1, 16, 16, dtype=torch.bool)})
    assert_same_logits(folder, loaded(folder))


def test_shards_may_neither_overlap_nor_lie_elsewhere(folder):
    shutil.copy((folder / WEIGHTS).rename(folder / "1.safetensors"), folder / "2.safetensors")
    edit(folder / f"{WEIGHTS}.index.json", weight_map={"a": "1.safetensors", "b": "2.safetensors"})
    assert_refused(folder, "the same weight")
    edit(folder / f"{WEIGHTS}.index.json", weight_map={"a": "old/1.safetensors"})
    assert_refused(folder, "old/1.safetensors")


def test_an_adapter_is_refused(folder):
    edit(folder / "adapter_config.json", peft_type="LORA")
    assert_refused(folder, "adapter_config.json")


def test_a_folder_that_transformers_rejects_gives_one_error(folder):
    edit(folder / CONFIG, resid_pdrop="high")
    with pytest.raises(InputError, match="transformers cannot run"):
        fpverify.from_pretrained(folder, **NAMES)


@pytest.mark.parametrize(("library", "version"), [("torch", "2.4.1+cpu"), ("transformers", "4.45.0")])
def test_an_older_library_is_not_compared_with(folder, monkeypatch, library, version):
    monkeypatch.setattr(sys.modules[library], "__version__", version)
    assert fpverify.from_pretrained(folder, **NAMES).gap is None


def vocab_file(folder):
    edit(folder / "vocab.json", **{"a": 0, "b": 1, "c": 2, "<|endoftext|>": 3})
    (folder / "merges.txt").write_text("#version: 0.2\n")


def added_tokens_file(folder):
    vocab_file(folder)
    edit(folder / "added_tokens.json", **{"<y>": 5, "<x>": 4})


def added_in_settings(folder):
    added_tokens_file(folder)
    added = {"4": {"content": "<y>"}, "5": {"content": "<z>"}}
    edit(folder / "tokenizer_config.json", added_tokens_decoder=added)


def saved_tokenizer(folder, model):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(model))
    tokenizer.add_tokens(["<x>", "<y>"])
    tokenizer.save_pretrained(folder)


def unigram(folder):
    saved_tokenizer(folder, tokenizers.models.Unigram([("?", 0), ("b", -2), ("a", -1), ("c", -3)], 0))


def word_level(folder):
    saved_tokenizer(folder, tokenizers.models.WordLevel({"?": 0, "c": 1, "a": 2, "b": 3}, "?"))


@pytest.mark.parametrize("write", [added_tokens_file, added_in_settings, unigram, word_level])
def test_tokens_have_the_ids_that_transformers_gives_them(folder, saved, write):
    write(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    word = ["a", "<y>", "b"]
    decoder = fpverify.from_pretrained(folder, alphabet=word, accept=[], compare=False)
    vocabulary = tokenizer.convert_tokens_to_ids(list(decoder._model.vocabulary))
    assert sorted(vocabulary) == list(range(6))
    theirs = saved[1](torch.tensor([tokenizer.convert_tokens_to_ids(word)])).logits[0, -1, vocabulary]
    assert np.abs(fpverify.run(decoder, word).logits[0] - theirs.detach().numpy()).max() < 1e-4


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ({"<x>": 1}, '"b" has it already'),
        ({"a": 4}, "has the id 0 already"),
        ({"<x>": 5}, "next free id is 4"),
    ],
)
def test_tokenizer_files_that_disagree_are_refused(folder, added, message):
    vocab_file(folder)
    edit(folder / "added_tokens.json", **added)
    assert_refused(folder, message)


@pytest.mark.parametrize("name", ["vocab.txt", "tokenizer.model", "spiece.model", "tokenizer_config.json"])
def test_a_tokenizer_that_cannot_be_read_is_named(folder, name):
    edit(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    edit(folder / name)
    assert_refused(folder, f"{name} belongs to a tokenizer that cannot be read")


def framed(folder, processor):
    model = tokenizers.models.WordLevel({"?": 0, "b": 1, "a": 2, "</s>": 3, "<s>": 4}, "?")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.post_processor = processor
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def template(single):
    return processors.TemplateProcessing(single, special_tokens=[("<s>", 4), ("</s>", 3)])


def asked_in_settings(folder):
    vocab_file(folder)
    edit(folder / "tokenizer_config.json", add_bos_token=True, bos_token="c", tokenizer_class="GPT2Tokenizer")


def input_of_a(folder, **options):
    data = fpverify.from_pretrained(folder, alphabet="a,b", compare=False, **options).to_json()
    return [name for name in (data.get("start"), "a", data.get("separator")) if name]


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: framed(folder, template("<s> $A")),
        lambda folder: framed(folder, processors.Sequence([processors.ByteLevel(), template("$A </s>")])),
        lambda folder: framed(folder, processors.RobertaProcessing(("</s>", 3), ("<s>", 4))),
        lambda folder: framed(folder, processors.ByteLevel()),
        asked_in_settings,
    ],
)
def test_a_word_gets_what_the_tokenizer_adds(folder, write):
    write(folder)
    assert input_of_a(folder) == transformers.AutoTokenizer.from_pretrained(folder)("a").tokens()
    assert input_of_a(folder, no_start=True, no_separator=True) == ["a"]


def test_the_command_says_what_it_adds(cli, folder):
    framed(folder, template("<s> $A"))
    command = ("import", folder, "-o", "m.json", "--alphabet", "a,b", "--no-compare")
    assert '"<s>" is put before each word' in cli(*command)[1]
    assert json.loads(cli(*command, "--no-start", "--json")[1])["start"] is None
    assert cli(*command, "--no-start", "--start", "?")[0] == 2


@pytest.mark.parametrize(
    ("single", "settings"),
    [
        ("<s> </s> $A", {}),
        ("$A", {"add_bos_token": True, "bos_token": "<s>"}),
        ("<s> $A", {"add_bos_token": False}),
    ],
)
def test_a_start_that_is_not_clear_must_be_chosen(folder, single, settings):
    framed(folder, template(single))
    edit(folder / "tokenizer_config.json", **settings)
    with pytest.raises(InputError, match="--start, or say --no-start"):
        input_of_a(folder)
    assert input_of_a(folder, start="?") == ["?", "a"]
