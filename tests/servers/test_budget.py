"""Tokens are counted across processes and restarts, and none is bought past the budget."""

import itertools
import json
import socket
import subprocess
import sys

import pytest

from swarmnode.config.settings import load_settings
from swarmnode.envs.rewards.judge import Judge, JudgeServer
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.inference.endpoint import EndpointSampler
from swarmnode.protocol.codec import Reason
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.spend import DEFAULT_BUDGET, BudgetSpent, Ledger, Usage
from swarmnode.swarm.verification import verify
from swarmnode.types import Prompt
from tests.support.environments import EXAMPLES, on_the_wire, play, tasks_of
from tests.support.processes import read_metrics, run, succeed, wait_for
from tests.support.servers import fails, says, scripted_server, server

PROMPT = Prompt.user("What is two and three?", "Answer:", "\n")
FILE, RUBRIC = EXAMPLES / "complaints.csv", EXAMPLES / "rubric.txt"


def buy(url, ledger, key=None, prompts=1, count=1):
    return EndpointSampler(url, "m", key, ledger).sample([PROMPT] * prompts, count, 16, 0)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 30, "completion_tokens": 4}, (30, 4, 0)),
        ({"prompt_tokens": 30, "completion_tokens": 4, "total_tokens": 100}, (30, 70, 0)),
        # 22 bytes of prompt and 16 tokens of template; 9 bytes of reply.
        (None, (24, 3, 1)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, (24, 3, 1)),
        ({"prompt_tokens": 30, "completion_tokens": -400}, (30, 3, 1)),
        ({"prompt_tokens": "many", "completion_tokens": float("nan")}, (24, 3, 1)),
    ],
)
def test_the_servers_count_is_used_and_estimated_where_it_gives_none(usage, expected):
    with scripted_server((200, says("It is 5 .")[1] | {"usage": usage})) as (url, _):
        buy(url, ledger := Ledger())
    spend = ledger.spend()
    assert (spend.prompt_tokens, spend.completion_tokens, spend.estimated_requests) == expected
    assert spend.requests == 1 and spend.budget is None


def test_a_count_of_only_the_first_of_several_replies_is_not_believed():
    with scripted_server(says(*["It is"] * 3, finish="length", usage=(30, 16))) as (url, _):
        buy(url, ledger := Ledger(), count=3)
    assert (ledger.spend().completion_tokens, ledger.spend().estimated_requests) == (48, 1)


def test_a_lost_reply_counts_for_the_most_it_can_have_cost_and_an_error_for_nothing():
    with scripted_server(fails(503, "Busy"), (200, b'{"choi'), says("5", usage=(30, 4))) as (url, _):
        buy(url, ledger := Ledger())
    expected = Usage(requests=2, prompt_tokens=30, completion_tokens=4, unconfirmed_tokens=24 + 16)
    assert ledger.spend().by_server == {"endpoint": expected}


def test_a_server_that_is_not_there_costs_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("swarmnode.servers.client._FIRST_WAIT", 0.001)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        judge = Judge(JudgeServer(url=f"http://127.0.0.1:{closed.getsockname()[1]}", model="m"), tmp_path)
        with pytest.raises(Unscorable, match="did not answer"):
            judge.verdict("Be kind.", "?", "No.", "").result()
    assert Ledger(tmp_path).spend().tokens == 0 and "check --judge" in Ledger(tmp_path).trouble(since=0)


def test_the_default_budget_holds_for_requests_with_a_key_and_a_given_one_for_all(tmp_path):
    ledger = Ledger(tmp_path)
    with scripted_server(says("5", usage=(DEFAULT_BUDGET // 2, 1))) as (url, requests):
        for key in (None, None, None, "key", "key"):
            buy(url, ledger, key)
        with pytest.raises(BudgetSpent, match=r"1,000,002 of 1,000,000 .* --token-budget 3500005\."):
            buy(url, ledger, "key")
        buy(url, ledger)
        ledger.set_budget(3_500_005)
        buy(url, ledger, "key")
        with pytest.raises(BudgetSpent):
            buy(url, ledger)
    assert len(requests) == 7


def test_a_budget_that_no_whole_group_fits_in_is_spent_on_single_replies():
    (ledger := Ledger()).set_budget(120)
    with scripted_server(says("5", usage=(10, 1))) as (url, requests):
        assert len(buy(url, ledger, count=8)[0]) == 8
    assert "n" not in requests[0].body and ledger.spend().tokens == 88


@pytest.mark.slow
def test_processes_that_buy_at_once_stay_within_one_budget(tmp_path):
    code = """import pathlib, sys
from swarmnode.envs.rewards.judge import Judge, JudgeServer
judge = Judge(JudgeServer(url=sys.argv[1], model="m"), pathlib.Path(sys.argv[2]))
verdicts = [judge.verdict("Be kind.", "?", str(number), "") for number in range(40)]
print(sum(one.exception() is None for one in verdicts))"""
    Ledger(tmp_path).set_budget(30_000)
    with scripted_server(says("Score: 5", usage=(88, 512))) as (url, requests):
        command = [sys.executable, "-c", code, url, tmp_path]
        buyers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        verdicts = sum(int(one.communicate()[0]) for one in buyers)
    # A request reserves a little more than the 600 tokens that it costs, so the 50th does not fit.
    assert verdicts == len(requests) == 49 and Ledger(tmp_path).spend().tokens == 49 * 600


def test_a_damaged_count_stops_the_buying_and_says_how_to_go_on(tmp_path):
    (tmp_path / "spend.json").write_text("")
    with scripted_server(says("5")) as (url, requests), pytest.raises(SwarmnodeError, match="Delete it"):
        buy(url, Ledger(tmp_path), "key")
    assert not requests and Ledger(tmp_path).spend() is None


@pytest.mark.parametrize(
    ("typed", "tokens"), [("0", 0), ("250,000", 250_000), ("250k", 250_000), ("1.5M", 1_500_000), (70, 70)]
)
def test_a_budget_is_typed_as_people_write_it(typed, tokens):
    assert load_settings({"token_budget": typed}).token_budget == tokens


@pytest.mark.parametrize("typed", ["-1", "1,5M", "1.5", "5MB", "$5", -1])
def test_an_unclear_budget_is_refused(typed):
    with pytest.raises(SwarmnodeError, match="--token-budget cannot be"):
        load_settings({"token_budget": typed})


def test_a_peers_group_that_the_budget_cannot_judge_is_neither_scored_nor_called_a_lie(store):
    with scripted_server(says("Score: 5")) as (url, requests):
        tasks = tasks_of(store, FILE, rubric=RUBRIC, judge=url, judge_model="m")
        question = next(one for one in tasks.files()[0].rows_spread_evenly() if not one.held_out)
        group = on_the_wire(*(play(tasks, question, text) for text in ("No.", "Sorry.")))
        tasks = tasks_of(store, FILE, rubric=RUBRIC, judge=url, judge_model="other", token_budget=0)
        assert verify(group, tasks, "stranger").reason == Reason.UNSCORABLE and len(requests) == 2
    assert "--token-budget" in Ledger(store.folder).trouble(since=0)


def numbered_answers():
    numbers = itertools.count()
    return server(lambda body: says(*(f"Sorry {next(numbers)}" for _ in range(body["n"])), usage=(20, 6)))


def contributing(endpoint, judge):
    return (
        *(
            "--tasks",
            FILE,
            "--rubric",
            RUBRIC,
            "--judge",
            judge,
            "--judge-model",
            "j",
            "--no-local-discovery",
        ),
        *("--role", "contribute", "--endpoint", endpoint, "--model", "m", "--max-new-tokens", 8),
        *("--local", 1, "--group-size", 2, "--rounds", 12),
    )


@pytest.mark.slow
def test_a_node_saves_and_stops_at_its_budget_and_goes_on_when_it_is_raised(tmp_path):
    home = tmp_path / "home"
    with (
        numbered_answers() as (endpoint, sampled),
        scripted_server(says("Score: 7", usage=(150, 50))) as (judge, judged),
    ):
        join = "join", "--home", home, *contributing(endpoint, judge)
        first = run(*join, "--token-budget", "3k")
        assert first.returncode == 1 and "--token-budget" in first.stderr.splitlines()[-1], first.stderr
        rounds, verdicts = len(read_metrics(home)), len(judged)
        assert 2 <= rounds < 12 and Checkpoints(home / "checkpoints").newest_round() == rounds
        assert run(*join).returncode == 1 and len(judged) == verdicts
        assert 26 * len(sampled) + 200 * verdicts <= 3000
        succeed(*join, "--token-budget", "1M")
    assert [line["round"] for line in read_metrics(home)] == list(range(1, 13))
    assert {line["reward_local"] for line in read_metrics(home)} - {None} == {0.7}
    spend = json.loads(succeed("status", "--home", home, "--json"))["spend"]
    assert spend["by_server"]["endpoint"]["completion_tokens"] == 6 * len(sampled)
    # The last round's verdicts may have been under way at the end, and then count as unconfirmed.
    assert 150 * (len(judged) - 4) <= spend["by_server"]["judge"]["prompt_tokens"] <= 150 * len(judged)
    text = succeed("status", "--home", home)
    assert f"Endpoint      {len(sampled)} requests, {20 * len(sampled)} prompt tokens" in text
    assert f"Token budget  {spend['budget_used']:,} of 1,000,000 spent" in text


def test_a_hung_judge_is_shown_and_keeps_no_node_from_pausing_or_stopping(start_node):
    with numbered_answers() as (endpoint, _), server(lambda _: None) as (judge, asked):
        node = start_node("node", *contributing(endpoint, judge))
        node.wait_for(lambda: asked and f"judge at {judge}/v1 has not answered" in node.status()["trouble"])
        succeed("pause", "--home", node.home)
        node.wait_for(lambda: node.status()["state"] == "paused")
        node.process.terminate()
        wait_for(lambda: node.process.poll() is not None, seconds=100)  # less than the judge's time limit
    assert node.process.returncode == 0 and node.status()["state"] == "stopped"
    assert all(line["reward_local"] is None for line in read_metrics(node.home))
    spend = node.status()["spend"]["by_server"]["judge"]
    assert spend["requests"] == len(asked) and spend["unconfirmed_tokens"] > 512 * len(asked)
