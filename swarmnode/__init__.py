"""Language models that learn to reason together, peer to peer.

The names in `__all__` are the whole public interface. Each function does what its command does,
and imports what it needs when it is called.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from swarmnode.errors import SwarmnodeError

__version__ = "0.1.0"
__all__ = ["SwarmnodeError", "evaluate", "export", "join", "status"]


def join(
    invite: str | None = None,
    *,
    config: str | Path | None = None,
    on_round: Callable[[dict[str, Any]], None] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train until `rounds` is reached or a signal stops the node, and return its last status.

    `settings` are the flags of `swarmnode join`. `on_round` gets each line of metrics.jsonl.
    """
    from swarmnode.config import load_settings
    from swarmnode.node.join import run_node

    return run_node(load_settings(settings | {"invite": invite}, config), on_round)


def status(home: str | Path | None = None) -> dict[str, Any]:
    """The state of the node in `home`, running or stopped."""
    from swarmnode.config import load_settings
    from swarmnode.node.home import Home
    from swarmnode.node.status import read_status

    return read_status(Home(load_settings({"home": home}).home))


def evaluate(
    home: str | Path | None = None,
    *,
    tasks: str | list[str] | None = None,
    questions: int = 50,
    samples: int = 4,
    max_new_tokens: int | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Held-out accuracy of the base and the trained model, on `questions` questions of each task."""
    from swarmnode.config import load_settings
    from swarmnode.node.compare import compare_with_base

    given = {"home": home, "tasks": tasks, "max_new_tokens": max_new_tokens, "threads": threads}
    return compare_with_base(load_settings(given), questions, samples)


def export(
    out: str | Path, home: str | Path | None = None, *, adapter: bool = False, push: str | None = None
) -> Path:
    """Write the trained model to the folder `out`, and upload it to the hub repository `push` if given."""
    from swarmnode.config import load_settings
    from swarmnode.node.export import export_model
    from swarmnode.node.home import Home

    return export_model(Home(load_settings({"home": home}).home), Path(out).expanduser(), adapter, push)
