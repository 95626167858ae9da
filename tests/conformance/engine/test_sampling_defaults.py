"""A checkpoint's sampling defaults are followed, or refused by name."""

import json
import shutil

import pytest
import torch
import transformers
from gguf_files import Type, write_llama
from program import refusal, run, run_json
from reference import TOKENS, edit_json, tiny_llama
from serving import Server

PROMPT = TOKENS[:8]


def reply_of(model, *flags):
    (reply,) = run_json(
        *("generate", "-m", model, "--input-file", "/dev/stdin", "-n", 24, "--dtype", "float32"),
        *("--seed", 1, *flags),
        stdin=json.dumps({"prompt_token_ids": PROMPT}),
    )
    return reply["token_ids"]


def transformers_reply(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return model.generate(torch.tensor([PROMPT]), max_new_tokens=24)[0, len(PROMPT) :].tolist()


@pytest.fixture
def folder(tmp_path):
    tiny_llama(eos_token_id=None).save_pretrained(tmp_path / "folder")
    return tmp_path / "folder"


def add_sampling(**values):
    return lambda writer: [getattr(writer, f"add_sampling_{k}")(v) for k, v in values.items()]


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({"temp": 0.5}, ("--temperature", 0.5)),
        ({"top_k": 5}, ("--top-k", 5)),
        ({"top_p": 0.5, "min_p": 0.25}, ("--top-p", 0.5, "--min-p", 0.25)),
        ({"penalty_repeat": 0.25, "penalty_last_n": -1}, ("--repetition-penalty", 0.25)),
        ({"temp": 2.0, "mirostat": 0, "mirostat_tau": 5.0, "top_k": -1}, ("--temperature", 2)),
    ],
    ids=str,
)
def test_a_ggufs_sampling_keys_are_its_defaults(tmp_path, values, flags):
    plain, advised = tmp_path / "plain.gguf", tmp_path / "advised.gguf"
    write_llama(plain, [Type.F32])
    write_llama(advised, [Type.F32], more=add_sampling(**values))
    assert reply_of(advised) == reply_of(plain, *flags) != reply_of(plain)
    assert reply_of(advised, "--generation-config", "vllm") == reply_of(plain)


@pytest.mark.parametrize(
    "values",
    [
        {"mirostat": 2},
        {"xtc_probability": 0.5},
        {"sequence": "top_k;temperature"},
        {"penalty_last_n": 16, "penalty_repeat": 1.5},
    ],
    ids=str,
)
def test_a_ggufs_other_samplers_are_refused_by_name(tmp_path, values):
    write_llama(tmp_path / "m.gguf", [Type.F32], more=add_sampling(**values))
    message = refusal("generate", "-m", tmp_path / "m.gguf", "-p", "a")
    assert f"general.sampling.{next(iter(values))}" in message
    assert "--generation-config vllm" in message


@pytest.mark.parametrize("key", ["suppress_tokens", "bad_words_ids", "repetition_penalty"])
@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_defaults_match_transformers_in_a_folder_and_its_gguf(folder, tmp_path, key, file):
    plain = reply_of(folder)
    values = {
        "suppress_tokens": plain[:2],
        "bad_words_ids": [plain[2:4], [plain[6]]],
        "repetition_penalty": 0.25,
    }
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    edit_json(folder / file, **{key: values[key]})
    assert reply_of(folder) == transformers_reply(folder) != plain
    run("convert", "-m", folder, "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert reply_of(tmp_path / "m.gguf") == reply_of(folder)


def test_the_server_follows_stop_strings_and_suppressed_tokens(tmp_path, real_model):
    tiny_llama(vocab_size=49152).save_pretrained(tmp_path)
    shutil.copy(real_model / "tokenizer.json", tmp_path)
    edit_json(tmp_path / "generation_config.json", suppress_tokens=[260], stop_strings=["and"])
    with Server(tmp_path) as server:

        def choice(token):
            body = {"prompt": "a", "max_tokens": 3, "logit_bias": {token: 100}, "seed": 0}
            return server.post("/v1/completions", **body)["choices"][0]

        assert choice(282)["text"] == " of of of"
        assert choice(260)["text"] != " the the the"
        assert (choice(284)["text"], choice(284)["stop_reason"]) == (" ", "and")


UNFOLLOWED = {
    "begin_suppress_tokens": [1],
    "constraints": [[1]],
    "dola_layers": "low",
    "encoder_no_repeat_ngram_size": 2,
    "encoder_repetition_penalty": 1.2,
    "epsilon_cutoff": 0.01,
    "eta_cutoff": 0.01,
    "exponential_decay_length_penalty": [5, 1.5],
    "force_words_ids": [[1]],
    "forced_bos_token_id": 0,
    "guidance_scale": 2.0,
    "min_length": 30,
    "min_new_tokens": 5,
    "no_repeat_ngram_size": 3,
    "num_beams": 4,
    "penalty_alpha": 0.6,
    "sequence_bias": [[[1], 5.0]],
    "token_healing": True,
    "top_h": 0.4,
    "typical_p": 0.5,
    "watermarking_config": {"bias": 2.0},
}
FOLLOWED = """bad_words_ids do_sample eos_token_id min_p repetition_penalty stop_strings
    suppress_tokens temperature top_k top_p"""
# The caller decides the length and number of replies. The rest are for beams, for drafts, or for
# how transformers runs and what it returns.
HARMLESS = """max_length max_new_tokens max_time forced_eos_token_id num_return_sequences
    early_stopping length_penalty diversity_penalty num_beam_groups low_memory renormalize_logits
    use_mtp is_assistant num_assistant_tokens num_assistant_tokens_schedule speculation_type
    assistant_confidence_threshold prompt_lookup_num_tokens max_matching_ngram_size
    assistant_early_exit assistant_lookbehind target_lookbehind assistant_ensemble_weight
    use_cache cache_implementation cache_config max_cache_len compile_config disable_compile
    continuous_batching_config prefill_chunk_size remove_invalid_values output_attentions
    output_hidden_states output_scores output_logits return_dict_in_generate pad_token_id
    bos_token_id decoder_start_token_id transformers_version _from_model_config"""


def test_every_key_of_generation_config_is_accounted_for(folder):
    accounted = {*UNFOLLOWED, *FOLLOWED.split(), *HARMLESS.split()}
    assert transformers.GenerationConfig().to_dict().keys() - accounted == set()
    plain = reply_of(folder)
    path = folder / "generation_config.json"
    for key, value in UNFOLLOWED.items():
        path.write_text(json.dumps({"do_sample": True, key: value}))
        assert f'"{key}"' in refusal("generate", "-m", folder, "-p", "a")
    assert reply_of(folder, "--generation-config", "vllm") == plain
    # Older versions of transformers wrote out every default.
    path.write_text(json.dumps(transformers.GenerationConfig._get_default_generation_params()))
    assert reply_of(folder) == plain
