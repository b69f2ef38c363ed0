"""Serves the dashboard beside a command that was given --dashboard."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from swarmnode.config.models import DashboardSettings
from swarmnode.storage.home import Home


@contextmanager
def watched(settings: DashboardSettings, folder: Path) -> Iterator[None]:
    if not settings.dashboard:
        yield
        return
    from swarmnode.dashboard.server import serving

    with serving(folder, settings.dashboard_port) as url:
        click.echo(f"Dashboard: {url}")
        yield


def keep_serving(folder: Path) -> None:
    """Keeps the dashboard up until Ctrl-C after the work ends. In a script it returns at once."""
    from swarmnode.node.lifecycle.stopping import Stopped, StopRequest

    if _was_typed_at_a_prompt():
        with StopRequest().handling_signals(), suppress(Stopped):
            click.echo("The dashboard stays up. Ctrl-C ends it.")
            wait_for_ctrl_c()
    click.echo(f"{Home(folder).command('dashboard')} shows the dashboard again.")


def wait_for_ctrl_c() -> None:
    while True:
        time.sleep(3600)


def _was_typed_at_a_prompt() -> bool:
    """Scripts have a terminal too, but only an interactive shell gives a command its own process group."""
    if sys.platform == "win32" or not (os.isatty(0) and os.isatty(1)):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpid() != os.getsid(0)
    except OSError:
        return False
