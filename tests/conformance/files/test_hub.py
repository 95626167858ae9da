import fcntl
import json
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from adapters import adapted, write_gguf_adapter
from chat_models import write_chat_model
from gguf_files import Type, write_llama
from huggingface_hub import scan_cache_dir, snapshot_download, try_to_load_from_cache
from local_hub import LocalHub, hash_of
from program import PROGRAM, assert_is_cut_short, launch, refusal, run, run_json
from recent_families import RECENT
from reference import assert_matches, tiny_llama
from training import conversations, train, write_lines

NAME = "owner/model"
INSPECT = ("inspect", "-m", NAME)
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")


@pytest.fixture
def model():
    return tiny_llama()


@pytest.fixture
def hub(tmp_path, monkeypatch, model):
    model.save_pretrained(tmp_path / "published", max_shard_size="200KB")
    with LocalHub() as server:
        server.publish(tmp_path / "published")
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith(
                "_proxy"
            ):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
        yield server


@pytest.fixture
def shard(hub, tmp_path):
    """The name of a file of weights."""
    return min(path.name for path in tmp_path.glob("published/*.safetensors"))


def flip_a_bit(data):
    return data[:-3] + bytes([data[-3] ^ 0x40]) + data[-2:]


def cached(tmp_path, name):
    (path,) = tmp_path.glob(f"home/hub/*/snapshots/*/{name}")
    return path


def blob_of(tmp_path, name):
    blobs = tmp_path / "home/hub/models--owner--model/blobs"
    blobs.mkdir(parents=True, exist_ok=True)
    return blobs / hash_of(name, (tmp_path / "published" / name).read_bytes())


def download_with_huggingface_hub(hub, tmp_path, **options):
    snapshot_download(
        NAME, endpoint=hub.url, cache_dir=tmp_path / "home/hub", token=False, **options
    )
    hub.downloads.clear()


def assert_cache_is_right(tmp_path):
    for path in (tmp_path / "published").iterdir():
        assert cached(tmp_path, path.name).read_bytes() == path.read_bytes()
    assert not scan_cache_dir(tmp_path / "home/hub").warnings


def test_downloads_once_into_a_cache_that_huggingface_hub_reads(hub, model, tmp_path):
    assert_matches(NAME, model)
    cache = tmp_path / "home/hub"
    assert not scan_cache_dir(cache).warnings
    config = Path(try_to_load_from_cache(NAME, "config.json", cache_dir=cache))
    assert config.read_bytes() == (tmp_path / "published/config.json").read_bytes()
    hub.downloads.clear()
    assert_matches(NAME, model)
    assert hub.downloads == []


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_an_interrupted_download_is_not_used_and_resumes(hub, model, tmp_path, honours_ranges):
    hub.bytes_allowed, hub.honours_ranges = 50_000, honours_ranges
    assert "run the command again" in refusal("inspect", "-m", NAME)
    assert list(tmp_path.glob("home/**/*.safetensors")) == []
    assert "not whole in the cache" in refusal("inspect", "-m", NAME, "--offline")
    hub.bytes_allowed, hub.downloads = None, []
    assert_matches(NAME, model)
    assert hub.downloads[0][1] == (50_000 if honours_ranges else 0)


@pytest.mark.parametrize("how", ["full", "killed"])
@pytest.mark.parametrize("file_bytes", [100, 100_000])
def test_a_full_disk_or_a_kill_leaves_no_model(hub, model, how, file_bytes):
    assert_is_cut_short(how, file_bytes, "inspect", "-m", NAME)
    assert "cache" in refusal("inspect", "-m", NAME, "--offline")
    assert_matches(NAME, model)


def test_works_offline_once_downloaded(hub, model, monkeypatch):
    run("inspect", "-m", NAME)
    hub.revisions.clear()
    assert_matches(NAME, model, "--offline")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_matches(NAME, model)


def test_revisions(hub, tmp_path):
    tiny_llama(num_hidden_layers=1).save_pretrained(tmp_path / "small")
    hub.publish(tmp_path / "small", "small")
    assert run_json("inspect", "-m", NAME, "--revision", "small")[0]["layers"] == 1
    assert "--revision" in refusal("inspect", "-m", NAME, "--revision", "absent")


def test_a_gated_model_needs_the_token(hub):
    hub.token = "secret"
    assert "HF_TOKEN" in refusal("inspect", "-m", NAME)
    assert run_json("inspect", "-m", NAME, env={"HF_TOKEN": "secret"})[0]["layers"] == 2


def test_tokenizing_and_dummy_weights_download_no_weights(hub, real_model, tmp_path):
    shutil.copy(real_model / "tokenizer.json", tmp_path / "published")
    hub.publish(tmp_path / "published")
    run("tokenize", "-m", NAME, "-p", "a")
    run("inspect", "-m", NAME, "--load-format", "dummy")
    assert [name for name, _ in hub.downloads if "safetensors" in name] == []


def test_one_of_several_gguf_files_is_named_by_its_type(hub, tmp_path):
    models = {
        t: write_llama(tmp_path / f"model-{t.name}.gguf", [t]) for t in (Type.Q8_0, Type.Q4_0)
    }
    hub.publish(tmp_path)
    assert "model-Q4_0.gguf, model-Q8_0.gguf" in refusal("inspect", "-m", NAME)
    assert_matches(f"{NAME}:q4_0", models[Type.Q4_0])


def test_pull_list_and_rm(hub, tmp_path):
    cache = tmp_path / "home/hub"
    assert run("list") == ""
    assert Path(run("pull", NAME).strip(), "config.json").exists()
    hub.downloads.clear()
    run(*INSPECT, "--offline")
    (listed,) = run_json("list")
    assert (listed["name"], listed["has_weights"]) == (NAME, True)
    assert listed["bytes"] == pytest.approx(scan_cache_dir(cache).size_on_disk, rel=0.01)

    size = run("list").removeprefix(NAME).strip()
    for answer in ("", "n\n"):
        assert f"frees {size}" in refusal("rm", NAME, stdin=answer)
    assert f"nearest are {NAME}" in refusal("rm", "-y", NAME, "owner/modle")
    for name in (cache, "..", "owner/..", f"hf://{NAME}@other"):
        refusal("rm", "-y", name)
    assert run_json("list") == [listed]
    assert f"freed {size}" in run("rm", NAME, stdin="Y\r\n")
    assert (run("list"), scan_cache_dir(cache).repos) == ("", frozenset())


def test_rm_deletes_one_gguf_file_and_keeps_a_blob_that_another_shares(hub, tmp_path):
    for kind in (Type.Q8_0, Type.Q4_0):
        write_llama(tmp_path / f"model-{kind.name}.gguf", [kind])
    shutil.copy(tmp_path / "model-Q4_0.gguf", tmp_path / "twin.gguf")
    hub.publish(tmp_path)
    for variant in ("q8_0", "q4_0", "twin"):
        run("pull", f"{NAME}:{variant}")
    assert "freed 0 B" in run("rm", "--yes", f"{NAME}:twin", f"{NAME}:Q8_0")
    (left,) = run_json("list")
    run("inspect", left["name"], "--offline")
    blobs = (tmp_path / "home/hub").glob("*/blobs/*")
    assert [blob.stat().st_size for blob in blobs] == [left["bytes"]]
    assert not scan_cache_dir(tmp_path / "home/hub").warnings


def test_download_dir_is_the_cache(hub, tmp_path):
    run(*INSPECT, "--download-dir", tmp_path / "other")
    assert NAME in run("list", "--download-dir", tmp_path / "other")
    assert run("list") == ""


def test_a_plan_fetches_only_the_config(hub, tmp_path):
    (tmp_path / "published/tokenizer.json").write_text("{}")
    hub.publish(tmp_path / "published")
    assert (
        run_json("plan", "serve", "-m", NAME, "--device", "l40s", "--dtype", "float16")[0]["cards"]
        == 1
    )
    assert {path.name for path in tmp_path.glob("home/**/snapshots/*/*")} == {
        "config.json",
        "generation_config.json",
    }


@pytest.mark.parametrize("damage", [flip_a_bit, lambda data: data + b"more"])
def test_a_damaged_download_is_fetched_again(hub, shard, tmp_path, damage):
    hub.damage = {shard: [damage], "config.json": [damage]}
    run(*INSPECT)
    assert hub.downloads.count((shard, 0)) == hub.downloads.count(("config.json", 0)) == 2
    assert_cache_is_right(tmp_path)


def test_a_download_that_is_always_damaged_never_enters_the_cache(hub, shard, tmp_path):
    hub.damage = {shard: [flip_a_bit] * 10}
    assert f"{shard} arrived damaged" in refusal(*INSPECT)
    blob = blob_of(tmp_path, shard)
    assert list(blob.parent.glob(f"{blob.name}*")) == []


@pytest.mark.parametrize(
    ("ending", "starts"), [(".incomplete", [0]), (".chaski.incomplete", [9000, 0])]
)
def test_a_partial_file_with_a_hole_is_not_trusted(hub, shard, tmp_path, ending, starts):
    Path(f"{blob_of(tmp_path, shard)}{ending}").write_bytes(bytes(9000))
    run(*INSPECT)
    assert [start for name, start in hub.downloads if name == shard] == starts
    assert_cache_is_right(tmp_path)


@pytest.mark.parametrize("first", ["chaski", "huggingface_hub", "one that saves no listing"])
def test_a_damaged_blob_in_the_cache_is_refused_offline_and_mended_online(
    hub, shard, tmp_path, first
):
    if first == "chaski":
        run(*INSPECT)
    else:
        download_with_huggingface_hub(hub, tmp_path)
    blob = blob_of(tmp_path, shard)
    if first == "one that saves no listing":
        shutil.rmtree(blob.parents[1] / "trees")
    blob.write_bytes(flip_a_bit(blob.read_bytes()))
    hub.downloads.clear()
    assert f"{shard} is damaged" in refusal(*INSPECT, "--offline")
    run(*INSPECT)
    assert hub.downloads == [(shard, 0)]
    assert_cache_is_right(tmp_path)


def test_a_damaged_blob_is_not_linked_into_a_new_snapshot(hub, shard, tmp_path):
    blob_of(tmp_path, shard).write_bytes(flip_a_bit((tmp_path / "published" / shard).read_bytes()))
    run(*INSPECT)
    assert_cache_is_right(tmp_path)


def test_a_config_that_was_edited_in_the_cache_is_kept(hub, tmp_path):
    run(*INSPECT)
    config = cached(tmp_path, "config.json")
    edited = json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 0.5})
    config.write_text(edited)
    message = launch(*INSPECT).stderr
    (kept,) = tmp_path.glob("home/hub/*/.chaski/*-config.json")
    assert (kept.read_text(), str(kept) in message) == (edited, True)
    assert_cache_is_right(tmp_path)


def test_what_huggingface_hub_downloaded_is_used(hub, tmp_path):
    download_with_huggingface_hub(hub, tmp_path)
    assert run(*INSPECT, "--offline") == run(*INSPECT)
    assert hub.downloads == []


@pytest.mark.parametrize(
    "lacking", ["generation_config.json", "tokenizer_config.json", "*-00002-*"]
)
def test_a_copy_that_lacks_a_file_is_not_whole(hub, real_model, tmp_path, lacking):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(real_model / name, tmp_path / "published")
    hub.publish(tmp_path / "published")
    download_with_huggingface_hub(hub, tmp_path, ignore_patterns=lacking)
    (name,) = (path.name for path in (tmp_path / "published").glob(lacking))
    assert f"not whole in the cache (it lacks {name})" in refusal(*INSPECT, "--offline")


def test_a_new_commits_config_does_not_hide_the_older_weights(hub, tmp_path):
    run(*INSPECT)
    tiny_llama(num_hidden_layers=1).save_pretrained(tmp_path / "newer")
    hub.publish(tmp_path / "newer")
    assert run_json(*INSPECT, "--load-format", "dummy")[0]["layers"] == 1
    assert run_json(*INSPECT, "--offline")[0]["layers"] == 2
    assert run_json(*INSPECT)[0]["layers"] == run_json(*INSPECT, "--offline")[0]["layers"] == 1


@pytest.mark.parametrize("is_gated", [True, False])
def test_without_access_only_a_whole_copy_runs(hub, is_gated):
    hub.token, hub.is_gated = "secret", is_gated
    assert "accept its licence and set HF_TOKEN" in refusal(*INSPECT)
    run(*INSPECT, "--load-format", "dummy", env={"HF_TOKEN": "secret"})
    assert "accept its licence and set HF_TOKEN" in refusal(*INSPECT)
    expected = run(*INSPECT, env={"HF_TOKEN": "secret"})
    assert run(*INSPECT) == run(*INSPECT, env={"HF_TOKEN": "expired"}) == expected


def test_transient_failures_are_retried_after_the_time_that_the_hub_asks_for(hub):
    hub.failures = {
        "revision": [(429, {"Retry-After": 2})],
        "tree": [(429, {"RateLimit": '"api";r=0;t=3'})],
        "resolve": [(503, {}), (500, {})],
    }
    result = launch(*INSPECT)
    assert result.returncode == 0, result.stderr
    waits = [part.split()[0] for part in result.stderr.split("trying again in ")[1:]]
    assert waits == ["2", "3", "1", "2"]


@pytest.mark.parametrize("status", [200, 404, 429, 503])
def test_a_whole_copy_is_used_at_once_when_the_hub_fails(hub, status):
    expected = run(*INSPECT)
    hub.failures = {"revision": [(status, {})] * 100}
    result = launch(*INSPECT)
    assert (result.stdout, "trying again" in result.stderr) == (expected, False)


@pytest.mark.parametrize("failure", [(400, {}), (429, {"Retry-After": 86400})])
def test_a_lasting_failure_is_not_retried(hub, failure):
    hub.failures = {"revision": [failure]}
    assert f"HTTP {failure[0]}" in refusal(*INSPECT)


def test_the_token_does_not_follow_a_redirect(hub):
    with LocalHub() as storage:
        storage.revisions, hub.storage, hub.token = hub.revisions, storage, "secret"
        run(*INSPECT, env={"HF_TOKEN": "secret"})
        assert storage.tokens_seen == {None}


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_CACHE_HOME": "~/x", "HF_TOKEN": " one\r\n"},
        {"HF_HOME": "~/hf", "HUGGING_FACE_HUB_TOKEN": "two"},
        {"HF_HOME": "$PLACE/${PLACE}x/$UNSET", "PLACE": "p"},
        {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_TOKEN_PATH": "~/other token"},
        {"HUGGINGFACE_HUB_CACHE": "old", "HF_HUB_CACHE": "$HOME/new"},
        {"HF_TOKEN": "one", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"},
    ],
)
def test_variables_are_read_as_huggingface_hub_reads_them(hub, tmp_path, monkeypatch, variables):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME")
    for name, value in {"HOME": str(tmp_path / "me"), **variables}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "me/.cache/huggingface").mkdir(parents=True)
    (tmp_path / "me/.cache/huggingface/token").write_text("three\n")
    (tmp_path / "me/other token").write_bytes(b" four\r\n")
    script = """if True:
        import json
        from huggingface_hub import constants, utils
        token = utils.build_hf_headers().get("authorization")
        print(json.dumps([constants.HF_HUB_CACHE, token]))"""
    # It may otherwise ask the hub about its own version and user agent.
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    cache, token = json.loads(subprocess.check_output([sys.executable, "-c", script], env=offline))
    run(*INSPECT)
    assert try_to_load_from_cache(NAME, "config.json", cache_dir=cache)
    assert hub.tokens_seen == {token}


def test_transformers_offline_variable(hub):
    assert "not whole in the cache" in refusal(*INSPECT, env={"TRANSFORMERS_OFFLINE": "1"})
    assert hub.tokens_seen == set()


def test_a_cache_without_symbolic_links(hub, tmp_path):
    run(*INSPECT, env={"HF_HUB_DISABLE_SYMLINKS": "1"})
    assert not cached(tmp_path, "config.json").is_symlink()
    assert list(tmp_path.glob("home/hub/*/blobs/*")) == []
    assert_cache_is_right(tmp_path)
    run(*INSPECT, "--offline")


@pytest.mark.parametrize("variable", CERTIFICATE_VARIABLES)
def test_a_private_certificate_is_trusted_once_it_is_named(hub, tmp_path, monkeypatch, variable):
    key, certificate = tmp_path / "key", tmp_path / "trusted/hub.pem"
    certificate.parent.mkdir()
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    subprocess.run(["openssl", "rehash", certificate.parent], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    for name in CERTIFICATE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with LocalHub(tls) as secure:
        secure.revisions = hub.revisions
        monkeypatch.setenv("HF_ENDPOINT", secure.url)
        assert "set SSL_CERT_FILE" in refusal(*INSPECT)
        run(*INSPECT, env={variable: str(certificate.parent if "DIR" in variable else certificate)})


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(hub, variable):
    with LocalHub() as proxy:
        proxy.revisions = hub.revisions
        run(*INSPECT, env={variable: proxy.url})
        assert (hub.tokens_seen, bool(proxy.downloads)) == (set(), True)
        run(*INSPECT, env={variable: proxy.url, "NO_PROXY": "127.0.0.1"})
        assert hub.tokens_seen == {None}


def test_a_download_waits_for_the_lock_that_other_tools_hold(hub, shard, tmp_path):
    blob = blob_of(tmp_path, shard)
    lock = tmp_path / f"home/hub/.locks/models--owner--model/{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = subprocess.Popen([PROGRAM, *INSPECT], stderr=subprocess.PIPE, text=True)
        assert "waiting for another program" in process.stderr.readline()
        shutil.copy(tmp_path / "published" / shard, blob)
    process.communicate(timeout=60)
    assert (process.returncode, (shard, 0) in hub.downloads) == (0, False)


def test_a_model_is_named_by_its_address(hub, tmp_path):
    tiny_llama(num_hidden_layers=1).save_pretrained(tmp_path / "small")
    hub.publish(tmp_path / "small", "refs/pr/3")
    (tmp_path / "quantised").mkdir()
    for kind in (Type.Q8_0, Type.Q4_0):
        write_llama(tmp_path / f"quantised/a model-{kind.name}.gguf", [kind])
    hub.publish(tmp_path / "quantised", "gguf")
    # HF_ENDPOINT decides where each of these is fetched from.
    site = f"https://huggingface.co/{NAME}"
    addresses = {
        (NAME,): [
            f"hf.co/{NAME}",
            f"hf://{NAME}",
            f"{site}/",
            f"{site}?library=a",
            f"{hub.url}/{NAME}",
        ],
        (NAME, "--revision", "refs/pr/3"): [
            f"{site}/tree/refs%2Fpr%2F3",
            f"hf://models/{NAME}@refs/pr/3",
        ],
        (f"{NAME}:Q4_0", "--revision", "gguf"): [
            f"{site}/blob/gguf/a%20model-Q4_0.gguf",
            f"{site}/resolve/gguf/a%20model-Q4_0.gguf?download=true",
            f"hf.co/{NAME}/tree/gguf:Q4_0",
        ],
    }
    for plain, others in addresses.items():
        expected = run("inspect", "-m", *plain)
        for address in others:
            assert run("inspect", "-m", address).replace(address, plain[0]) == expected
    assert "leave one out" in refusal("inspect", "-m", f"{site}/tree/gguf", "--revision", "main")
    assert "model's own page" in refusal("inspect", "-m", f"{site}/tree/main/folder")


def test_an_adapter_beside_the_weights_is_downloaded_with_them(hub, model, tmp_path):
    with_adapter = adapted(model, tmp_path / "lora")
    hub.publish(shutil.copytree(tmp_path / "lora", tmp_path / "published", dirs_exist_ok=True))
    assert_matches(NAME, with_adapter)


def test_a_trained_adapter_is_downloaded_with_its_template(hub, tmp_path):
    base = write_chat_model(tmp_path / "base")
    data = write_lines(tmp_path / "a.jsonl", conversations(2))
    hub.publish(
        train(base, data, tmp_path / "lora", template="qwen", max_steps=1, save_strategy="no")
    )
    command = ("generate", "-m", base, "--chat", "-p", "Hi", "-n", 1)
    own, fetched, plain = (
        run_json(*command, *flags)[0]["prompt_token_ids"]
        for flags in (("--lora", tmp_path / "lora"), ("--lora", NAME), ())
    )
    assert own == fetched != plain


def test_an_adapter_may_be_a_hub_name(hub, model, tmp_path):
    base = tmp_path / "published"
    assert "no adapter_config.json" in refusal("generate", "-m", base, "--lora", NAME, "-p", "a")
    tuned = adapted(model, tmp_path / "lora")
    write_gguf_adapter(tmp_path / "lora/tuned-F32.gguf", tuned, 12)
    hub.publish(tmp_path / "lora")
    assert "--offline" in refusal("generate", "-m", base, "--lora", NAME, "-p", "a", "--offline")
    assert not hub.downloads
    for name in (NAME, f"{NAME}:F32"):
        assert_matches(base, tuned, "--lora", name)
        assert_matches(base, tuned, "--lora", name, "--offline")
    assert len(hub.downloads) == 3
    run("convert", "-m", base, "--lora", NAME, "-o", tmp_path / "merged")
    assert_matches(tmp_path / "merged", tuned)


def test_shards_that_hold_only_a_vision_tower_are_not_downloaded(hub, tmp_path):
    model = RECENT["gemma3 with a tower"](tmp_path / "whole")
    model.save_pretrained(tmp_path / "sharded", max_shard_size="2KB")
    hub.publish(tmp_path / "sharded")
    assert_matches(NAME, model)
    assert_matches(NAME, model, "--offline")
    homes = json.loads((tmp_path / "sharded/model.safetensors.index.json").read_text())[
        "weight_map"
    ]
    needed = {shard for name, shard in homes.items() if "language_model" in name}
    assert {name for name, _ in hub.downloads if name.endswith(".safetensors")} == needed
    assert needed < set(homes.values())
