"""Servers of several processes: replicas, other hosts, signals and deaths."""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import program
import psutil
import pytest
from reference import tiny_llama
from serving import Server

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
ENDLESS = {"prompt": "a", "max_tokens": 30000, "ignore_eos": True, "n": 4}
SECONDS_TO_END = 30


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    tiny_llama(vocab_size=256, max_position_embeddings=32768).save_pretrained(folder)
    return (folder, "--load-format", "dummy", "--gpu-memory-utilization", 0.1)


def text_of(server, prompt):
    body = {"prompt": prompt, "max_tokens": 12, "temperature": 1, "seed": 1, "logprobs": 1}
    return server.post("/v1/completions", **body)["choices"][0]


def family_of(server):
    first = psutil.Process(server.process.pid)
    return [first, *first.children(recursive=True)]


def family_under_mpirun(server):
    """Open MPI's daemons leave their parents."""
    mark = psutil.Process(server.process.pid).environ()["PYTEST_CURRENT_TEST"]
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("PYTEST_CURRENT_TEST") == mark
    ]


def rank_of(family, rank):
    (process,) = (
        process
        for process in family
        if process.name() == "chaski"
        and (
            process.cmdline()[1:] == ["rank", str(rank)]
            or process.environ().get("OMPI_COMM_WORLD_RANK") == str(rank)
        )
    )
    return process


def assert_all_end(processes):
    deadline = time.monotonic() + SECONDS_TO_END
    for process in processes:
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, f"{process} is left"
            time.sleep(0.05)


def assert_ends_when_a_rank_dies(server, family, number=signal.SIGKILL):
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(server.post, "/v1/completions", 500, **ENDLESS)
        stream = pool.submit(server.events, "/v1/completions", stream=True, **ENDLESS)
        server.await_metric("num_requests_running", 8)
        rank_of(family, 1).send_signal(number)
        assert_all_end(family)
        for answer in (whole.result(), stream.result()[-1]):
            assert "died" in answer["error"]["message"]
    assert server.process.wait() != 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_rank_that_dies_fails_its_requests_and_ends_the_rest(llama, number):
    server = Server(*llama, "--tp", 2)
    assert_ends_when_a_rank_dies(server, family_of(server), number)


def test_only_the_servers_own_ports_listen(llama):
    with Server(*llama, "--tp", 2, "--dp", 2) as server:
        text_of(server, "a")
        front, *ranks = family_of(server)
        assert len(ranks) == 4
        listening = {
            f"{socket.laddr.ip.removeprefix('::ffff:')}:{socket.laddr.port}"
            for socket in front.net_connections("inet")
            if not socket.raddr
        }
        assert listening == {server.address, server.grpc_address}
        for process in (front, *ranks):
            assert [socket for socket in process.net_connections("unix") if socket.laddr] == []
        for rank in ranks:
            assert rank.net_connections("inet") == []
            assert [area.path for area in rank.memory_maps() if "/dev/shm" in area.path] == []


@pytest.mark.parametrize(("chosen", "given"), [(None, "=lo"), ("ib0", "ib0")])
def test_nccl_is_told_to_stay_on_loopback(llama, monkeypatch, chosen, given):
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    if chosen:
        monkeypatch.setenv("NCCL_SOCKET_IFNAME", chosen)
    with Server(*llama, "--tp", 2) as server:
        assert rank_of(family_of(server), 1).environ()["NCCL_SOCKET_IFNAME"] == given


def test_ctrl_c_at_a_terminal_lets_the_ranks_finish_a_request(llama):
    server = Server(*llama, "--tp", 2, launcher=("setsid",))
    family = family_of(server)
    with server.send(
        "/v1/completions", prompt="a", max_tokens=300, ignore_eos=True, stream=True
    ) as client:
        lines = client.makefile(errors="replace")
        next(line for line in lines if line.startswith("data:"))
        os.killpg(server.process.pid, signal.SIGINT)
        assert any('"length"' in line for line in lines)
    assert_all_end(family)
    assert server.process.wait() == 0


def test_even_a_stopped_rank_ends_with_a_killed_front(llama):
    server = Server(*llama, "--tp", 2)
    family = family_of(server)
    rank_of(family, 1).suspend()
    server.process.kill()
    assert_all_end(family)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_server_ends_all_ranks(llama, number):
    server = Server(*llama, "--tp", 2)
    family = family_of(server)
    assert sum(process.name() == "chaski" for process in family) == 3
    server.process.send_signal(number)
    assert_all_end(family)
    assert server.process.wait() == (-number if number == signal.SIGKILL else 0)


def test_ranks_start_for_a_service_with_no_account_or_home(llama):
    stranger = ("unshare", "--user", "--map-user=54321", "env", "--ignore-environment")
    if subprocess.run([*stranger, "/bin/true"], check=False).returncode != 0:
        pytest.skip("this user cannot make user namespaces")
    command = ("generate", "-m", *llama, "-p", "a", "-n", 4, "--tp", 2)
    assert program.run(*command, launcher=stranger) == program.run(*command)


def test_mpirun_gives_the_ranks_and_their_count_must_fit(llama):
    command = ("generate", "-m", *llama, "-p", "a", "-n", 8, "--temp", 0)

    def under_mpirun(*flags):
        words = map(str, (*MPIRUN, "-n", 2, program.PROGRAM, *command, *flags))
        return subprocess.run(list(words), capture_output=True, text=True, timeout=120, check=False)

    joined = under_mpirun("--tp", 2)
    assert (joined.returncode, joined.stdout) == (0, program.run(*command, "--tp", 2))
    refused = under_mpirun()
    assert refused.returncode != 0
    assert "mpirun started 2 ranks" in refused.stderr


def test_hosts_that_cached_different_commits_are_refused(llama, tmp_path):
    words = []
    for commit in ("a" * 40, "b" * 40):
        repository = tmp_path / commit / "models--owner--model"
        shutil.copytree(llama[0], repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        words += [":", "-n", 1, "env", f"HF_HUB_CACHE={repository.parent}", program.PROGRAM]
        words += ["generate", "-m", "owner/model", *llama[1:], "--offline", "-p", "a", "--tp", 2]
    command = list(map(str, (*MPIRUN, *words[1:])))
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode != 0
    assert "not the model that the first host has" in result.stderr


@pytest.fixture
def two_hosts(tmp_path):
    """The words that run a program on two network namespaces, which a cable joins."""
    hosts = [f"chaski-{os.getpid()}-{side}" for side in "ab"]

    def ip(*words):
        return subprocess.run(["ip", *words], check=False).returncode

    if ip("netns", "add", hosts[0]) != 0:
        pytest.skip("this user cannot make network namespaces")
    ip("netns", "add", hosts[1])
    ip("-n", hosts[0], "link", "add", "cable", "type", "veth", "peer", "cable", "netns", hosts[1])
    for number, host in enumerate(hosts, 1):
        assert ip("-n", host, "address", "add", f"192.0.2.{number}/24", "dev", "cable") == 0
        for device in ("lo", "cable"):
            ip("-n", host, "link", "set", device, "up")
    # It stands in for ssh. Open MPI tells hosts apart by their names.
    agent = tmp_path / "agent"
    agent.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {hosts[1]} unshare --uts sh -c "hostname b; $*"\n'
    )
    agent.chmod(0o755)
    yield hosts[0], (*MPIRUN, "--host", "192.0.2.1,192.0.2.2", "--mca", "plm_rsh_agent", agent)
    for host in hosts:
        ip("netns", "delete", host)


def test_ranks_on_two_hosts_serve_until_one_dies(llama, two_hosts):
    first, mpirun = two_hosts
    with Server(*llama, "--tp", 2) as local:
        expected = text_of(local, "abc")

    def as_a_client_of_the_first_host():
        # This moves only the calling thread, and the threads and processes that it starts.
        with Path("/run/netns", first).open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        server = Server(*llama, "--tp", 2, launcher=mpirun)
        family = family_under_mpirun(server)
        networks = {Path(f"/proc/{rank_of(family, rank).pid}/ns/net").readlink() for rank in (0, 1)}
        assert len(networks) == 2
        assert text_of(server, "abc") == expected
        assert_ends_when_a_rank_dies(server, family)

    with ThreadPoolExecutor() as pool:
        pool.submit(as_a_client_of_the_first_host).result()


@pytest.mark.parametrize("ranks", [1, 2])
def test_replicas_share_the_work_and_keep_conversations(llama, ranks):
    openings = [letter * 100 for letter in "abcd"]
    prompts = openings + [opening + " and more" for opening in openings[1:] + openings[:1]]
    with Server(*llama, "--tp", ranks) as single:
        expected = [text_of(single, prompt) for prompt in prompts]
        hits = single.metric("prefix_cache_hits_total")
    with Server(*llama, "--tp", ranks, "--data-parallel-size", 2) as server:
        assert [text_of(server, prompt) for prompt in prompts] == expected
        for engine in "01":
            assert server.metric("prefix_cache_hits_total", engine=engine) == hits / 2 > 0
            assert server.metric("generation_tokens_total", engine=engine) > 0
        clients = [server.send("/v1/completions", **ENDLESS) for _ in range(2)]
        for engine in "01":
            server.await_metric("num_requests_running", 4, engine=engine)
        for client in clients:
            client.close()
