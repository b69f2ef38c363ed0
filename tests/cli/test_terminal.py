"""What commands print to a terminal, and what they import before they start."""

import subprocess
import sys

from swarmnode.cli.reports import aligned
from swarmnode.cli.status_report import round_text, status_text
from swarmnode.storage.home import Home
from swarmnode.storage.records import NodeStatus, RoundMetrics


def test_columns_line_up_and_text_is_never_markup():
    rows = [("漢字", "[bold]x[/bold] :smile:"), ("longer", ""), ("a", "b")]
    assert aligned(rows) == "漢字    [bold]x[/bold] :smile:\nlonger\na       b"


def test_a_long_address_stays_on_one_line_in_a_narrow_terminal(monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "20")
    address = "/ip4/127.0.0.1/tcp/1/p2p/" + "Q" * 300
    assert f"\nAddress  {address}\n" in status_text(NodeStatus(addresses=[address]), Home(tmp_path))


def test_the_reward_names_the_round_or_rounds_that_it_covers(tmp_path):
    for rounds, text in (((5, 5), " in round 5"), ((981, 1000), " in rounds 981 to 1,000")):
        lines = status_text(NodeStatus(reward_recent=0.5, reward_rounds=rounds), Home(tmp_path)).splitlines()
        assert any(line.startswith("Reward") and line.endswith(text) for line in lines)


def test_a_round_shows_only_the_figures_that_it_has():
    assert round_text(RoundMetrics(round=1)) == "round 1  groups 0 local + 0 external  alone  0.0 s"
    imitating = RoundMetrics(round=1, answers_used=64, recipe_metrics={"nll": 0.41})
    assert round_text(imitating) == "round 1  64 rows imitated  loss 0.410  alone  0.0 s"
    line = RoundMetrics(round=2, reward_local=0, peers=1, groups_external=3, demonstrations_used=2, heldout=0)
    assert round_text(line) == (
        "round 2  reward 0.000  groups 0 local + 1 external, 2 demonstrations  1 peer  0.0 s  held-out 0.000"
    )


def test_neither_the_command_nor_the_dashboard_starts_by_importing_slow_libraries():
    program = "import sys, swarmnode.cli.main, swarmnode.dashboard.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "click" in loaded and not {"scipy", "jinja2", "rich"} & set(loaded)
