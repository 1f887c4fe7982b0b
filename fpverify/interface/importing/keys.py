"""The keys of config.json and generation_config.json that an import does not read.

transformers keeps whatever keys a file has, and code far from the model acts on some of them. So these are
allow-lists. A key that is not read passes only if no value of it changes greedy decoding (it is *harmless*), or if
its value switches it off (the value is *neutral*). Every other key is refused.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from fpverify.errors import InputError, quote, suggest


@dataclass(frozen=True)
class AllowList:
    harmless: frozenset[str]
    neutral: Mapping[str, tuple[Any, ...]]
    """For each key, the values that switch it off. Messages name the first."""

    def plus(self, harmless: frozenset[str], neutral: Mapping[str, tuple[Any, ...]]) -> "AllowList":
        return AllowList(self.harmless | harmless, {**self.neutral, **neutral})

    def check(self, data: Mapping[str, Any], read: Collection[str], file: str) -> None:
        """Refuse every key of `data` that could make its source compute another function than the import."""
        for key, value in data.items():
            if key in read or key in self.harmless:
                continue
            if key not in self.neutral:
                near = suggest(key, [*read, *self.harmless, *self.neutral])
                raise InputError(
                    f"{file} has the unknown key {quote(key)}, which may change what the model computes; "
                    f"remove it if it does not{near}"
                )
            if value not in self.neutral[key]:
                raise InputError(
                    f"{file}.{key} is {quote(value)}, but only {quote(self.neutral[key][0])} is supported; "
                    "remove the key to import the model without it"
                )


def _keys(*groups: str) -> frozenset[str]:
    return frozenset(key for group in groups for key in group.split())


_PROVENANCE = "transformers_version _from_model_config _commit_hash _name_or_path name_or_path"
_SAMPLING = "do_sample temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff"
# These act only with several beams or with an assistant, and both are refused.
_BEAMS = "early_stopping length_penalty diversity_penalty num_beam_groups low_memory"
_ASSISTANTS = """num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold
    assistant_lookbehind target_lookbehind max_matching_ngram_size"""
# The question sets the input and the number of steps.
_PROMPTS = "bos_token_id pad_token_id sep_token_id decoder_start_token_id"
_BUDGETS = "max_length max_new_tokens max_time"
_RETURNED = """num_return_sequences output_attentions output_hidden_states output_scores output_logits
    return_dict return_dict_in_generate return_legacy_cache"""
_SPEED = "use_cache max_cache_len disable_compile prefill_chunk_size"

GENERATION = AllowList(
    harmless=_keys(_PROVENANCE, _SAMPLING, _BEAMS, _ASSISTANTS, _PROMPTS, _BUDGETS, _RETURNED, _SPEED),
    neutral={
        **dict.fromkeys(
            _keys("num_beams repetition_penalty encoder_repetition_penalty guidance_scale"), (1, None)
        ),
        **dict.fromkeys(
            _keys(
                "min_length min_new_tokens no_repeat_ngram_size encoder_no_repeat_ngram_size penalty_alpha"
            ),
            (0, None),
        ),
        **dict.fromkeys(
            _keys("""remove_invalid_values renormalize_logits token_healing use_mtp is_assistant
                force_bos_token_to_be_generated"""),
            (False, None),
        ),
        **dict.fromkeys(_keys("suppress_tokens begin_suppress_tokens"), (None, [])),
        **dict.fromkeys(
            _keys("""bad_words_ids force_words_ids constraints sequence_bias stop_strings forced_bos_token_id
                forced_eos_token_id exponential_decay_length_penalty watermarking_config dola_layers
                prompt_lookup_num_tokens assistant_early_exit assistant_ensemble_weight speculation_type
                cache_config compile_config continuous_batching_config"""),
            (None,),
        ),
        "cache_implementation": (None, "dynamic", "static"),
        "forced_decoder_ids": (None, []),
        "generation_kwargs": (None, {}),
    },
)

_TRAINING = "initializer_range gradient_checkpointing finetuning_task tf_legacy_loss"
_OTHER_HEADS = "id2label label2id num_labels _num_labels problem_type"
_PIPELINES = "task_specific_params prefix transformers.js_config"
_UNUSED = """is_decoder chunk_size_feed_forward cross_attention_hidden_size torchscript use_bfloat16
    _attn_implementation_autoset"""

# Without a generation_config.json, transformers takes the settings for generation from config.json.
_MODEL = GENERATION.plus(
    _keys(_TRAINING, _OTHER_HEADS, _PIPELINES, _UNUSED),
    {
        "is_causal": (True,),  # with eager attention, null acts as false
        **dict.fromkeys(_keys("add_cross_attention is_encoder_decoder tie_encoder_decoder"), (False, None)),
        **dict.fromkeys(_keys("pruned_heads quantization_config auto_map"), (None, {})),
        **dict.fromkeys(_keys("_attn_implementation _attn_implementation_internal"), ("sdpa", "eager", None)),
    },
)

GPT2 = _MODEL.plus(
    _keys(
        "attn_pdrop embd_pdrop resid_pdrop n_ctx output_past predict_special_tokens",
        "summary_type summary_use_proj summary_activation summary_proj_to_labels summary_first_dropout",
        "reorder_and_upcast_attn",  # picks a kernel, as a preset does: it changes only the rounding
    ),
    {"n_special": (0, None)},
)

ROTARY = _MODEL.plus(
    _keys(
        "attention_dropout hidden_dropout classifier_dropout pretraining_tp is_llama_config",
        "attention_probs_dropout_prob hidden_dropout_prob max_sequence_length",  # older, and no longer read
    ),
    dict.fromkeys(_keys("rope_interleaved use_mrope"), (False, None)),
)
GATED = ROTARY.plus(_keys(), {"partial_rotary_factor": (1, None), "sliding_window": (None,)})
# transformers 4 wrote these two as copies of rotary_emb_base and rotary_pct, and transformers 5 ignores them.
GPT_NEOX = ROTARY.plus(_keys("rope_theta partial_rotary_factor"), {})
SMOLLM3 = GATED.plus(_keys("max_window_layers"), {})
