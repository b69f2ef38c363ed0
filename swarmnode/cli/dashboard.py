"""`swarmnode dashboard`."""

from contextlib import ExitStack, suppress

import click

from swarmnode.cli.help import command
from swarmnode.cli.logs import printing_logs
from swarmnode.cli.options import setting_options
from swarmnode.cli.watching import wait_for_ctrl_c
from swarmnode.config.settings import Settings, load_settings
from swarmnode.errors import SwarmnodeError

DEFAULT_PORT = Settings.model_fields["dashboard_port"].default


@command(example="swarmnode dashboard --home run")
@click.argument("invite", required=False)
@setting_options("home")
@click.option(
    "--dashboard-port",
    "--port",
    "port",
    default=DEFAULT_PORT,
    metavar="N",
    help=f"The port to serve the page on, or 0 for any free port. Default: {DEFAULT_PORT}.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="The address to serve the page on. Default: 127.0.0.1.",
)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="Another host name that may open the page, such as a proxy's. May be repeated.",
)
@setting_options("listen")
def dashboard(
    invite: str | None,
    home: str | None,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    listen: tuple[str, ...] | None,
) -> None:
    """Show a node, a simulation or a whole swarm in the browser.

    --home is a node's home, running or stopped, or a simulation's --out folder. With INVITE it
    watches that swarm through its members' signed status records, and needs no model.
    """
    settings = load_settings({"invite": invite, "home": home, "listen": listen})
    if listen and not invite:
        raise SwarmnodeError("--listen is for watching a swarm, so give its INVITE. The page uses --host.")
    if not host:
        raise SwarmnodeError("--host needs an address, like 127.0.0.1.")

    from swarmnode.dashboard.guard import is_loopback
    from swarmnode.dashboard.server import serving
    from swarmnode.node.lifecycle.stopping import Stopped, StopRequest

    with StopRequest().handling_signals(), suppress(Stopped), ExitStack() as stack:
        folder = settings.home
        if invite:
            from swarmnode.node.seed import observing

            stack.enter_context(printing_logs(click.echo))
            folder = stack.enter_context(observing(settings))
        url = stack.enter_context(serving(folder, port, host, allow_host))
        if not is_loopback(host):
            click.echo(
                f"Warning: there is no password, so whoever can reach {host} can read this dashboard. "
                "To open it by a name and not an address, add --allow-host NAME.",
                err=True,
            )
        click.echo(f"Dashboard: {url} (Ctrl-C stops it)")
        wait_for_ctrl_c()
