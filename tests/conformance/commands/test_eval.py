import shutil

import numpy as np
import pytest
import torch
from program import refusal, run_json
from reference import SAMPLES, tiny_llama
from trained_tokenizers import VOCABULARY, like_llama3

TEXT = "\n".join(SAMPLES.values())
FLAGS = ("--dtype", "float32", "-c", 100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")
    (folder / "text.txt").write_bytes(TEXT.encode())
    return folder


@pytest.fixture(scope="module")
def models(folder):
    reference, rounded = (tiny_llama(vocab_size=VOCABULARY) for _ in range(2))
    for weight in rounded.parameters():
        weight.data = weight.data.to(torch.float8_e4m3fn).float()
    for name, model in (("reference", reference), ("rounded", rounded)):
        model.save_pretrained(folder / name)
        like_llama3().save(str(folder / name / "tokenizer.json"))
    return reference, rounded


def scores_of(model, first=1, windows=None):
    """The log-probabilities of all tokens at each scored place, and the token that is there."""
    tokens = torch.tensor(like_llama3().encode(TEXT).ids)
    rows, targets = [], []
    for window in tokens.split(100)[:windows]:
        window = torch.cat([tokens[:1], window[1:]])
        with torch.no_grad():
            rows.append(model(window[None]).logits[0, first - 1 : -1].double().log_softmax(-1))
        targets.append(window[first:])
    return torch.cat(rows), torch.cat(targets)


def perplexity_of(rows, targets):
    return torch.nn.functional.nll_loss(rows, targets).exp().item()


def measure(kind, folder, *flags, text="text.txt"):
    (result,) = run_json("eval", kind, "-m", folder / "rounded", "-f", folder / text, *flags)
    return result


@pytest.mark.parametrize(
    ("flags", "scored"),
    [((), {}), (("--second-half", "--chunks", 3), {"first": 51, "windows": 3})],
    ids=str,
)
def test_perplexity_matches_torch(folder, models, flags, scored):
    rows, targets = scores_of(models[1], **scored)
    result = measure("perplexity", folder, *FLAGS, *flags)
    assert result["tokens"] == len(targets)
    assert result["perplexity"] == pytest.approx(perplexity_of(rows, targets), rel=1e-5)


def test_kl_matches_torch(folder, models):
    (theirs, targets), (ours, _) = map(scores_of, models)
    divergences = (theirs.exp() * (theirs - ours)).sum(-1).numpy()
    expected = {
        "reference_perplexity": perplexity_of(theirs, targets),
        "kl": divergences.mean(),
        "kl_error": divergences.std(ddof=1) / len(divergences) ** 0.5,
        "kl_p99": np.quantile(divergences, 0.99, method="lower"),
        "kl_max": divergences.max(),
        "top1_agreement": (theirs.argmax(-1) == ours.argmax(-1)).double().mean().item(),
    }
    result = measure("kl", folder, *FLAGS, "--reference", folder / "reference")
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_a_rounding_flag_compares_the_model_with_itself(folder, models):
    fine, coarse = (measure("kl", folder, "--quantization", q) for q in ("w8a16", "w4a16"))
    assert fine["reference_perplexity"] == coarse["reference_perplexity"]
    assert 0 < 10 * fine["kl"] < coarse["kl"]
    assert measure("kl", folder, "--reference", folder / "rounded")["kl"] == 0


def test_a_text_as_windows_saves_it(folder, models):
    (folder / "windows.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert measure("perplexity", folder, text="windows.txt") == measure("perplexity", folder)


def test_bad_input_is_refused(folder, models, tmp_path):
    model, text = ("-m", folder / "rounded"), ("-f", folder / "text.txt")
    (tmp_path / "empty.txt").touch()
    tiny_llama().save_pretrained(tmp_path / "other")
    shutil.copy(folder / "rounded/tokenizer.json", tmp_path / "other")
    for arguments, named in [
        (("mmlx", *model, *text), "perplexity"),
        (("perplexity", *model), "-f"),
        (("perplexity", *model, "-f", tmp_path / "empty.txt"), "empty.txt"),
        (("perplexity", *model, *text, "--chunks", 0), "--chunks"),
        (("perplexity", *model, *text, "-c", 1000), "256"),
        (("perplexity", "-m", tmp_path / "other", *text), "210"),
        (("kl", *model, *text), "--reference"),
        (("kl", *model, *text, "--reference", tmp_path / "other"), "211"),
    ]:
        assert named in refusal("eval", *arguments)
