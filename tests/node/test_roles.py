"""Nodes that only give or only take, and models behind a server."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from swarmnode.errors import SwarmnodeError
from swarmnode.inference.endpoint import EndpointSampler
from swarmnode.types import Message, Prompt, Turn
from tests.support.lab import LOOPBACK
from tests.support.models import CHAT_TEMPLATE, PUPIL_TASKS
from tests.support.servers import says, scripted_server

SHORT, REASONING = Prompt.user("?", "Answer:", "\n"), Prompt.user("?", "", "</answer>")


@pytest.mark.parametrize(
    ("prompt", "reply", "expected"),
    [
        (SHORT, says("Answer: 12"), Turn(" 12", True)),
        (SHORT, says("\n12\nbecause", finish="length"), Turn(" 12\n", True)),
        (SHORT, says("It is", finish="length"), Turn(" It is", False)),
        (SHORT, says(None), Turn(" ", True)),
        (REASONING, says("So <answer>1</answer> and more"), Turn("So <answer>1</answer>", True)),
    ],
)
def test_a_servers_text_is_brought_into_the_swarms_format(prompt, reply, expected):
    with scripted_server(reply) as (url, requests):
        assert EndpointSampler(url, "m", "secret").sample([prompt], 1, 16, 0) == [[expected]]
    assert requests[0][:2] == ("/v1/chat/completions", "Bearer secret")


def thinks(reply, finish="stop", **thinking):
    return 200, {"choices": [{"message": {"content": reply, **thinking}, "finish_reason": finish}]}


@pytest.mark.parametrize(
    "reply",
    [
        thinks("18", reasoning_content="Hm."),
        thinks("18", reasoning="Hm."),
        thinks("<think>Hm.</think> 18"),
        thinks("Hm.\n</think>\n18"),
    ],
)
def test_a_servers_thinking_is_kept_only_where_the_swarm_has_it(reply):
    thinking = Prompt((Message("system", "Be kind."), Message("user", "?")), "<think>\n", None, thinking=True)
    with scripted_server(reply) as (url, requests):
        sampler = EndpointSampler(url, "m", None)
        assert sampler.sample([thinking], 1, 16, 0) == [[Turn("Hm.\n</think>\n\n18", True)]]
        assert sampler.sample([SHORT], 1, 16, 0) == [[Turn(" 18", True)]]
    first, *_, last = (one.body for one in requests)
    assert first["messages"][0] == {"role": "system", "content": "Be kind."}
    assert [body["chat_template_kwargs"]["enable_thinking"] for body in (first, last)] == [True, False]


def test_a_prompt_that_is_too_long_for_a_server_is_skipped():
    refusal = 400, {"error": {"message": "This model's maximum context length is 8 tokens."}}
    with scripted_server(refusal, says("1")) as (url, _):
        sampler = EndpointSampler(url, "m", None)
        assert [sampler.sample([SHORT], 1, 16, 0) for _ in range(2)] == [[[]], [[Turn(" 1", True)]]]


def test_a_refused_question_is_skipped_and_only_a_server_that_refuses_all_ends_the_node(caplog):
    refusal = 400, {"error": {"message": "Flagged by the content filter."}}
    with scripted_server(refusal, says("1"), refusal) as (url, _):
        sampler = EndpointSampler(url, "m", None)
        assert [sampler.sample([SHORT], 1, 16, 0) for _ in range(2)] == [[[]], [[Turn(" 1", True)]]]
        assert sampler.sample([SHORT] * 19, 1, 16, 0) == [[]] * 19 and "content filter" in caplog.text
        with pytest.raises(SwarmnodeError, match="content filter"):
            sampler.sample([SHORT], 1, 16, 0)


def test_a_server_that_refuses_max_tokens_is_given_the_newer_key():
    refusal = 400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."}}
    with scripted_server(refusal, says("1", "2")) as (url, requests):
        assert len(EndpointSampler(url, "m", None).sample([SHORT], 2, 16, 0)[0]) == 2
    assert "max_tokens" not in requests[-1][2] and requests[-1][2]["max_completion_tokens"] == 16


def test_passing_trouble_is_waited_out_and_a_server_that_refuses_n_is_asked_one_by_one(caplog):
    with scripted_server(*[(429, {})] * 5, (400, {}), says("1"), (500, {}), says("2")) as (url, requests):
        (group,) = EndpointSampler(url, "m", None).sample([SHORT], 2, 16, 0)
    assert [sample.text for sample in group] == [" 1", " 2"]
    assert [one.body.get("n") for one in requests] == [*[2] * 6, None, None, None]
    assert "status 429" in caplog.text


@pytest.mark.parametrize(
    ("reply", "model", "message"),
    [
        ((401, {}), "m", "SWARMNODE_ENDPOINT_KEY"),
        ((403, {}), "m", "SWARMNODE_ENDPOINT_KEY"),
        ((402, {}), "m", "out of credit"),
        ((429, {"error": {"code": "insufficient_quota"}}), "m", "out of credit"),
        ((200, {"error": {"code": 402, "message": "No credit"}}), "m", "out of credit"),
        ((200, b"<html>Welcome"), "m", "Welcome.*no JSON"),
        ((404, {"error": "no such model"}), "m", "no such model.*--model"),
        ((200, {"choices": []}), "m", "sent no completion"),
        ((200, {"data": [{"id": "a"}, {"id": "b"}]}), None, "lists a, b. Name one"),
    ],
)
def test_lasting_trouble_is_explained(reply, model, message, monkeypatch):
    monkeypatch.setattr("swarmnode.servers.client._FIRST_WAIT", 0.001)
    with scripted_server(reply) as (url, _), pytest.raises(SwarmnodeError, match=message):
        EndpointSampler(url, model, None).sample([SHORT], 2, 16, 0)


def test_a_server_that_does_not_sample_is_pointed_out(caplog):
    with scripted_server(says("1", "1")) as (url, _):
        sampler = EndpointSampler(url, "m", None)
        for _ in range(12):
            sampler.sample([SHORT], 2, 16, 0)
    assert caplog.text.count("Turn its sampling on") == 1


def test_a_real_server_teaches_a_node_that_only_learns(lab, pupil):
    """The contributor is asked for groups before its server is up, and has to wait for it."""
    served = shutil.copytree(pupil, lab.folder / "served")
    (served / "generation_config.json").write_text('{"do_sample": true, "eos_token_id": [0, 2]}')
    (served / "chat_template.jinja").write_text(CHAT_TEMPLATE.replace("assistant\n", "assistant\nAnswer:"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    invite = lab.create("teacher", "--tasks", PUPIL_TASKS, "--answer-format", "short", "--listen", LOOPBACK)
    serving = [
        "--role",
        "contribute",
        "--endpoint",
        f"http://127.0.0.1:{port}",
        "--model",
        served,
        "--local",
        2,
    ]
    lab.command("teacher", "join", *serving)
    lab.command("pupil", "join", invite, "--role", "learn", "--model", pupil, "--rounds", 2, "--threads", 1)
    lab.wait(lambda: "Trying again until it answers" in lab.output("teacher"), "teacher")
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        served,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    # On a busy machine, OpenMP's threads would spend their turns waiting for each other.
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    server = subprocess.Popen(
        [*map(str, command), "--device", "cpu"], stdout=subprocess.DEVNULL, env=one_thread
    )
    lab.callback(server.wait)
    lab.callback(server.kill)
    for progress in (lambda: lab.metrics("teacher"), lambda: lab.metrics("pupil")):
        lab.wait(progress, "teacher")
    lab.wait(lambda: lab.processes["pupil"].poll() is not None, "teacher")

    teacher = lab.status("teacher")["peer_id"]
    assert len(lab.metrics("pupil")) == 2, lab.output("pupil")
    for line in lab.metrics("pupil"):
        assert (line["groups_local"], line["reward_local"], set(line["origins"])) == (0, None, {teacher})
        assert line["grad_norm"] > 0
    assert {line["tokens_trained"] + line["groups_external"] for line in lab.metrics("teacher")} == {0}
    assert str(served) not in (lab.folder / "pupil/swarm.json").read_text()
