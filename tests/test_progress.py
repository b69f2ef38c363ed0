"""Work in progress, and its three displays. The clock is the tests' own."""

import builtins
import importlib
import io
import os
import re
import sys
from contextlib import suppress

import pytest

from swarmnode.cli import display
from swarmnode.cli.logs import wrapped
from swarmnode.progress import Work, duration_text, open_work, working


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def test_the_time_left_follows_this_runs_speed_and_counts_down_between_steps(clock):
    work = Work("Training", 100, "rounds", done=40, clock=clock)
    clock.now = 30
    assert str(work) == "Training: 40 of 100 rounds."
    work.advance(10)
    assert str(work) == "Training: 50 of 100 rounds, about 2 min 30 s left."
    clock.now, work.note = 130, "reward 0.5"
    assert str(work) == "Training: 50 of 100 rounds, about 50 s left, reward 0.5."
    clock.now = 1000
    assert "left" not in str(work)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.2, "1 s"), (59.6, "1 min 0 s"), (754, "12 min"), (7260, "2 h 1 min")]
)
def test_durations(seconds, text):
    assert duration_text(seconds) == text


def test_work_is_open_only_during_its_block_even_if_that_fails():
    with pytest.raises(KeyError), working("outer"), working("inner"):
        assert [work.title for work in open_work()] == ["outer", "inner"]
        raise KeyError
    assert open_work() == []


def test_a_pipe_gets_no_line_for_quick_work_one_for_a_wait_and_ever_fewer_for_a_bar(clock):
    lines = []
    with display.showing_progress(lines.append):
        with working("Quick", clock=clock):
            clock.now += 1
            display._current.refresh()
        with working("Loading\x1b[2J", clock=clock), working("Counting", 3600, "s", clock=clock) as work:
            for _ in range(3600):
                clock.now += 1
                work.advance()
                display._current.refresh()
    assert lines[0] == "Loading[2J..." and 10 < len(lines) < 30
    assert all(re.fullmatch(r"Counting: [\d,]+ of 3,600 s, about .* left\.", line) for line in lines[1:])


def test_a_script_that_imports_a_notebooks_libraries_is_no_notebook():
    importlib.import_module("ipykernel.kernelapp")
    assert not display.in_notebook()


def test_a_notebook_gets_one_line_that_is_erased_at_the_end(clock, monkeypatch, capsys):
    shell = importlib.import_module("ipykernel.zmqshell").ZMQInteractiveShell
    monkeypatch.setattr(builtins, "get_ipython", lambda: object.__new__(shell), raising=False)
    with display.showing_progress(), working("Counting", 4, "rows", clock=clock) as work:
        clock.now = 5
        work.advance()
        display._current.refresh()
    line = "Counting: 1 of 4 rows, about 15 s left."
    printed = capsys.readouterr().out
    assert f"\r{line}" in printed and printed.endswith(f"\r{' ' * len(line)}\r") and "\n" not in printed


def test_a_terminal_gets_a_bar_on_standard_error_and_results_stay_on_standard_output(clock, monkeypatch):
    screen, terminal = os.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(terminal, "w", encoding="utf-8") as errors, monkeypatch.context() as streams:
        streams.setattr(sys, "stderr", errors)
        streams.setattr(sys, "stdout", results := io.StringIO())
        with display.showing_progress(), working("[bold]Counting", 4, "rows", clock=clock) as work:
            clock.now = 5
            work.advance()
            display.echo("a result")
            print("another")
    received = b""
    with suppress(OSError):  # how Linux reports that a closed terminal has nothing more
        while chunk := os.read(screen, 2**16):
            received += chunk
    os.close(screen)
    drawn = received.decode()
    assert results.getvalue() == "a result\nanother\n" and "result" not in drawn
    assert re.search(r"\[bold\]Counting.*━.*1 of 4 rows, about 15 s left", drawn)
    assert drawn.endswith("\x1b[2K")  # the bar's line is erased


def test_a_terminals_messages_wrap_between_words_but_never_inside_a_command():
    message = (
        "Nobody can join until `swarmnode seed --home run` runs there.\n  swarmnode eval --home a-long-name"
    )
    assert wrapped(message, 20).splitlines() == [
        *("Nobody can join", "until", "`swarmnode seed --home run`", "runs there."),
        "  swarmnode eval --home a-long-name",
    ]
