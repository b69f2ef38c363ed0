"""`--dashboard`, for the commands that have it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from swarmnode.config.settings import Settings


@contextmanager
def watched(settings: Settings, folder: Path) -> Iterator[None]:
    if not settings.dashboard:
        yield
        return
    from swarmnode.dashboard.server import serving

    with serving(folder, settings.dashboard_port) as url:
        click.echo(f"Dashboard: {url}")
        yield
