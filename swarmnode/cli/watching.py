"""`--dashboard`, for the commands that have it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from swarmnode.config.models import DashboardSettings


@contextmanager
def watched(settings: DashboardSettings, folder: Path) -> Iterator[None]:
    if not settings.dashboard:
        yield
        return
    from swarmnode.dashboard.server import serving

    with serving(folder, settings.dashboard_port) as url:
        click.echo(f"Dashboard: {url}")
        yield
