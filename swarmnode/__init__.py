"""Language models that learn to reason together, peer to peer.

The public interface is `__all__`, here and in `swarmnode.recipes`. Each function does what its command
does, and imports what it needs when it is called.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from swarmnode.envs.multi_turn.env import Env
from swarmnode.errors import SwarmnodeError

__version__ = "0.1.0"
__all__ = ["Env", "SwarmnodeError", "evaluate", "export", "join", "simulate", "status"]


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
    from swarmnode.cli.watching import watched
    from swarmnode.node.join import run_node
    from swarmnode.node.startup.remembered import recall
    from swarmnode.storage.home import Home

    loaded, saved_flags = recall("join", settings | {"invite": invite}, config)
    with watched(loaded, loaded.home):
        run_node(
            loaded, lambda metrics: on_round(metrics.as_json()) if on_round else None, saved_flags=saved_flags
        )
    # A signal may come before the node has a status.
    return status(loaded.home) if Home(loaded.home).status_file.exists() else {}


def simulate(
    scenario: str | Path | None = None,
    *,
    out: str | Path = "simulation",
    jobs: int | None = None,
    processes: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Run a scenario, and return what summary.json holds. `settings` replace keys at the top of its file."""
    from swarmnode.sim import runner
    from swarmnode.sim.scenario import load_scenario
    from swarmnode.storage.home import Home

    folder = Path(out).expanduser().absolute()
    Home(folder).check("simulation")  # before the scenario's task files are stored there
    return runner.simulate(
        load_scenario(scenario, settings, Home(folder).store), folder, processes, jobs
    ).summary.as_json()


def status(home: str | Path | None = None) -> dict[str, Any]:
    """The state of the node in `home`, running or stopped."""
    from swarmnode.storage.files import FORMAT
    from swarmnode.storage.home import Home

    return {"format": FORMAT} | Home.at(home).status().model_dump()


def evaluate(
    home: str | Path | None = None,
    *,
    tasks: str | list[str] | None = None,
    questions: int = 50,
    samples: int = 4,
    max_new_tokens: int | None = None,
    threads: int | None = None,
    question_column: str | None = None,
    answer_column: str | None = None,
    answer_check: str | None = None,
    tolerance: float | None = None,
    all: bool = False,
    greedy: bool = False,
    save: str | Path | None = None,
    **scoring: Any,
) -> dict[str, Any]:
    """Accuracy of the base and the trained model, on `questions` held-out questions of each task.

    The other arguments are the flags of `swarmnode eval`.
    """
    from swarmnode.config.settings import load_settings
    from swarmnode.eval.compare import EvalOptions, compare_with_base

    given: dict[str, object] = {
        "home": home,
        "tasks": tasks,
        "max_new_tokens": max_new_tokens,
        "threads": threads,
    }
    given |= {"question_column": question_column, "answer_column": answer_column}
    given |= {"answer_check": answer_check, "tolerance": tolerance}
    asking = EvalOptions(questions, samples, all, greedy, Path(save).expanduser() if save else None)
    return dict(compare_with_base(load_settings(given | scoring), asking))


def export(
    out: str | Path,
    home: str | Path | None = None,
    *,
    adapter: bool = False,
    push: str | None = None,
    from_adapter: str | Path | None = None,
    model: str | None = None,
    gguf: str | Path | None = None,
    best: bool = False,
) -> Path:
    """Write the trained model to the folder `out`. The rest are the flags of `swarmnode export`."""
    from swarmnode.handover.export import export_model
    from swarmnode.handover.weights import choose_weights
    from swarmnode.storage.home import Home

    weights = choose_weights(Home.at(home), str(from_adapter) if from_adapter else None, model, best)
    return export_model(
        weights, Path(out).expanduser(), adapter, push, Path(gguf).expanduser() if gguf else None
    )
