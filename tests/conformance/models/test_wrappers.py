"""Multimodal checkpoints, of which only the language model runs."""

import json

import pytest
import transformers
from adapters import adapted
from families import renamed
from family_tokenizers import gemma
from program import refusal, run
from recent_families import GEMMA3, RECENT
from reference import assert_matches
from safetensors.torch import save_file
from serving import Server
from trained_tokenizers import VOCABULARY

WRAPPERS = [name for name in RECENT if "tower" in name]
GEMMA = RECENT["gemma3 with a tower"]


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize(
    "names",
    [
        {},
        {
            "model.language_model.": "language_model.model.",
            "lm_head.": "language_model.lm_head.",
            "model.vision_tower": "vision_tower",
            "model.multi_modal": "multi_modal",
        },
    ],
    ids=["as in memory", "as first published"],
)
def test_both_names_of_its_tensors(tmp_path, name, names):
    model = RECENT[name](tmp_path)
    tensors = {key: tensor.clone() for key, tensor in renamed(model.state_dict(), names).items()}
    save_file(tensors, tmp_path / "model.safetensors")
    assert_matches(tmp_path, model)


def test_a_wrapper_around_another_family_is_refused_by_name(tmp_path):
    config = {"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "mistral4" in refusal("inspect", "-m", tmp_path)


@pytest.mark.parametrize("is_nested", [False, True])
def test_overrides_reach_the_language_model(tmp_path, is_nested):
    GEMMA(tmp_path / "source")
    change = {"rms_norm_eps": 0.01, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}
    rope = GEMMA3["rope_parameters"]
    rope = rope | {"full_attention": rope["full_attention"] | change["rope_scaling"]}
    expected = GEMMA(tmp_path / "expected", rms_norm_eps=0.01, rope_parameters=rope)
    overrides = json.dumps({"text_config": change} if is_nested else change)
    assert_matches(tmp_path / "source", expected, "--hf-overrides", overrides)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_merged_folder_is_the_language_model_alone(tmp_path, name):
    model = adapted(RECENT[name](tmp_path / "base"), tmp_path / "lora")
    run("convert", "-m", tmp_path / "base", "--lora", tmp_path / "lora", "-o", tmp_path / "merged")
    assert_matches(tmp_path / "merged", model)
    merged, loading = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "merged", output_loading_info=True
    )
    assert not any(loading.values())
    assert_matches(tmp_path / "merged", merged)


def test_its_processors_template_serves_and_an_image_is_refused(tmp_path):
    GEMMA(tmp_path, vocab_size=VOCABULARY)
    encode, _ = gemma(tmp_path)
    template = {"chat_template": "Q: {{ messages[0].content }}"}
    (tmp_path / "chat_template.json").write_text(json.dumps(template))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with Server(tmp_path) as server:
        reply = server.post("/tokenize", messages=[{"role": "user", "content": "Why?"}])
        assert reply["tokens"] == encode("Q: Why?")
        messages = [{"role": "user", "content": [{"type": "text", "text": "What?"}, image]}]
        reply = server.post("/v1/chat/completions", 400, messages=messages)
        assert "image_url" in reply["error"]["message"]
