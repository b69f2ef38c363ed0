"""The client copes with what real services do, and sends them nothing that is not theirs."""

import gc
import threading

import openai
import pytest

from swarmnode.envs.rewards.judge import Judge, JudgeServer
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.endpoint import EndpointSampler
from swarmnode.servers.connection import Connection
from swarmnode.storage.spend import Ledger, Server
from swarmnode.types import Prompt, Turn
from tests.support.servers import fails, says, scripted_server, server

PROMPT, RIGHT = Prompt.user("?", "Answer:", "\n"), Turn(" 5", True)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("swarmnode.servers.client._FIRST_WAIT", 0.001)
    monkeypatch.setattr("swarmnode.servers.client._LONGEST_WAIT", 0.001)


def fives(body):
    return says(*["5"] * body.get("n", 1))


def groups(url, rounds=1, size=4):
    sampler = EndpointSampler(url, "m", None)
    return [sampler.sample([PROMPT], size, 16, 0)[0] for _ in range(rounds)]


def sizes(requests):
    return [one.body.get("n", 1) for one in requests]


@pytest.mark.parametrize(
    "outage",
    [
        fails(500, "An error occurred"),
        fails(529, "Overloaded"),
        fails(429, "Slow down"),
        fails(200, "Provider returned error", code=502),
        fails(200, "Rate limited upstream", code="429"),
        (200, {"error": "upstream timed out"}),
        (200, {"choices": [{"message": {"content": "5 or"}, "error": {"code": 503, "message": "Gone"}}]}),
        says("It is", finish="error"),
    ],
)
def test_an_outage_is_waited_out_and_shown_and_groups_are_then_still_asked_for_whole(outage):
    ledger, shown = Ledger(), []

    def answer(body):
        shown.append(ledger.trouble(since=0))
        return outage if len(shown) <= 30 else fives(body)

    with server(answer) as (url, requests):
        sampler = EndpointSampler(url, "m", None, ledger)
        assert [sampler.sample([PROMPT], 4, 16, 0) for _ in range(2)] == [[[RIGHT] * 4]] * 2
    assert sizes(requests)[30:] == [4, 4]
    assert shown[0] == "" and f"The endpoint at {url}" in shown[29] and ledger.trouble(since=0) == ""
    assert ledger.spend().requests == 2


@pytest.mark.parametrize(
    "refusal",
    [
        fails(400, "'n' : number must be at most 1"),
        fails(400, "Invalid n value (currently only n = 1 is supported)"),
        fails(500, "Only one completion choice is allowed"),
    ],
)
def test_a_server_that_names_n_is_never_sent_it_again(refusal):
    with server(lambda body: refusal if "n" in body else fives(body)) as (url, requests):
        assert groups(url, rounds=3) == [[RIGHT] * 4] * 3
    assert sizes(requests) == [4, *[1] * 12]


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_that_refuses_n_without_saying_so_is_asked_with_it_ever_more_rarely(status):
    with server(lambda body: fails(status, "Bad") if "n" in body else fives(body)) as (url, requests):
        sampler = EndpointSampler(url, "m", None)
        assert sampler.sample([PROMPT], 20, 16, 0) == [[RIGHT] * 20]
    assert sorted(set(sizes(requests)), reverse=True) == [20, 19, 17, 13, 5, 1]


def test_one_unexplained_refusal_does_not_end_whole_groups():
    script = iter([fails(400, "The model is loading")])
    with server(lambda body: next(script, fives(body))) as (url, requests):
        assert groups(url, rounds=2) == [[RIGHT] * 4] * 2
    assert sizes(requests) == [4, 1, 3, 4]


@pytest.mark.parametrize(
    "refusal",
    [
        fails(400, "Blocked by the content policy"),
        fails(403, "Your input was flagged by moderation"),
        fails(500, "Failed to parse the input"),
        says(None, finish="content_filter"),
    ],
)
def test_a_question_that_the_server_cannot_take_is_skipped_and_changes_nothing_for_others(refusal, told):
    def answer(body):
        return refusal if body["messages"][0]["content"] == "bad" else fives(body)

    with server(answer) as (url, requests):
        sampler = EndpointSampler(url, "m", None)
        assert sampler.sample([Prompt.user("bad", "Answer:", "\n")], 4, 16, 0) == [[]]
        requests.clear()
        assert sampler.sample([PROMPT], 4, 16, 0) == [[RIGHT] * 4]
    assert sizes(requests) == [4] and "That question is skipped" in told.text


@pytest.mark.parametrize(
    ("reply", "finished"),
    [
        *((says("5", finish=end), True) for end in ("eos", "eos_token", "end_turn", "STOP", "end", None)),
        *((says("5", finish=end), False) for end in ("length", "MAX_TOKENS", "model_length")),
        (says("5", finish=None, usage=(9, 16)), False),
        (says([{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "5"}]), True),
    ],
)
def test_services_spell_a_reply_and_its_end_differently(reply, finished):
    with scripted_server(reply) as (url, _):
        assert groups(url, size=1) == [[Turn(" 5", finished)]]


@pytest.mark.parametrize(
    ("switch", "refuses_others"),
    [
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "none"}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"chat_template_kwargs": {"enable_thinking": False}}, True),
    ],
)
def test_thinking_is_switched_off_in_whichever_way_the_server_knows(switch, refuses_others):
    def answer(body):
        for field in {"reasoning_effort", "chat_template_kwargs"} & body.keys() - switch.keys():
            if refuses_others:
                return fails(400, f"Unknown parameter: {field}")
        is_off = all(body.get(field) == value for field, value in switch.items())
        return fives(body) if is_off else says("", finish="length", reasoning="Let me see")

    with server(answer) as (url, requests):
        assert groups(url, rounds=2) == [[RIGHT] * 4] * 2
    assert sum(all(field not in one.body for field in switch) for one in requests) == 1


def test_half_a_surrogate_pair_is_neither_sent_nor_kept():
    with scripted_server(says("5\ud83d")) as (url, requests):
        sampler = EndpointSampler(url, "m", None)
        assert sampler.sample([Prompt.user("Q\ud83d", "Answer:", "\n")], 1, 16, 0) == [[Turn(" 5?", True)]]
    assert requests[0].body["messages"] == [{"role": "user", "content": "Q?"}]


@pytest.mark.slow
def test_rounds_share_one_connection_pool_and_keep_nothing():
    def alive(kind):
        gc.collect()
        return sum(issubclass(type(one), kind) for one in gc.get_objects())

    with server(fives) as (url, _):
        sampler = EndpointSampler(url, "m", None)
        sampler.sample([PROMPT], 2, 16, 0)
        clients, turns = alive(openai.OpenAI), alive(Turn)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(openai.OpenAI, "__init__", lambda *_, **__: pytest.fail("A second client"))
            for _ in range(30):
                sampler.sample([PROMPT], 2, 16, 0)
        assert alive(openai.OpenAI) <= clients and alive(Turn) <= turns + 2


def test_a_stop_ends_the_wait_for_a_server_that_hangs_and_nothing_more_is_bought():
    def stop_once_asked():
        if len(requests) == 4:
            raise KeyboardInterrupt

    with server(lambda _: None) as (url, requests):
        sampler = EndpointSampler(url, "m", None)
        sampler.check_for_stop = stop_once_asked
        with pytest.raises(KeyboardInterrupt):
            sampler.sample([PROMPT] * 10, 2, 16, 0)
        threads = [one for one in threading.enumerate() if one.name == "server-request"]
    for thread in threads:
        thread.join()
    assert len(requests) == 4 and all(one.daemon for one in threads)


@pytest.fixture
def openai_variables(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private-team\nAuthorization: Bearer private-token")


@pytest.mark.parametrize("has_keys", [True, False])
def test_each_server_gets_its_own_key_and_nothing_that_is_meant_for_openai(
    has_keys, openai_variables, monkeypatch
):
    monkeypatch.setenv("JUDGE_API_KEY", "for-the-judge\n" if has_keys else "")
    listing = 200, {"data": [{"id": "m"}]}
    with server(lambda body: says("5") if body else listing) as (url, requests):
        EndpointSampler(url, None, "for-the-endpoint" if has_keys else None).sample([PROMPT], 1, 16, 0)
        assert Judge(JudgeServer(url=url)).verdict("Be kind.", "?", "5", "").result() == 0.5
    keys = ["for-the-endpoint"] * 2 + ["for-the-judge"] * 2 if has_keys else ["none"] * 4
    assert [one.authorization for one in requests] == [f"Bearer {key}" for key in keys]
    assert "private" not in str(requests)


def test_openai_itself_is_still_told_the_organisation(openai_variables):
    """No request is sent: only the headers are looked at."""
    connection = Connection(Server(role="judge", url="https://api.openai.com/v1", has_key=True), "key", 1)
    assert connection._client.default_headers["OpenAI-Organization"] == "private-ORG_ID"


@pytest.mark.parametrize("status", [200, 401])
def test_a_key_that_a_server_repeats_is_not_shown(status):
    with (
        scripted_server(fails(status, "Incorrect key sk-very-secret", code=401)) as (url, _),
        pytest.raises(SwarmnodeError, match=r"Incorrect key \[key\]"),
    ):
        EndpointSampler(url, "m", "sk-very-secret").sample([PROMPT], 1, 16, 0)


def test_a_key_that_no_header_can_hold_is_refused_at_once():
    with server(fives) as (url, requests), pytest.raises(SwarmnodeError, match="SWARMNODE_ENDPOINT_KEY"):
        EndpointSampler(url, "m", "sk-one\u2026two").sample([PROMPT], 1, 16, 0)
    assert not requests
