"""Fine-tune a language model on your own data, alone or together.

The public interface is `__all__`, here and in `swarmnode.recipes`. Each function does what its command
does, and imports what it needs when it is called.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any

from swarmnode.envs.multi_turn.env import Env
from swarmnode.errors import SwarmnodeError
from swarmnode.machine import collecting_seldom

if TYPE_CHECKING:
    from swarmnode.notebook.run import Run

__version__ = "0.1.0"
__all__ = ["Env", "SwarmnodeError", "evaluate", "export", "join", "predict", "simulate", "status", "train"]


def train(rows: Any, *, test: Any = None, home: str | Path | None = None, **settings: Any) -> "Run":
    """Fine-tune a model on `rows`: a `datasets.Dataset`, a DataFrame, a list of dicts, or a file's name.

    It is `join` with progress shown, in a new folder under swarmnode-runs/ unless `home` names one to resume.
    `test` gives rows for `evaluate`, which training never sees.
    """
    if isinstance(rows, list | tuple) and not rows:
        raise SwarmnodeError("There are no rows to train on.", "Give at least one question with its answer.")
    if home is None:
        Path("swarmnode-runs").mkdir(exist_ok=True)
        home = mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir="swarmnode-runs")
    defaults: dict[str, Any] = {"progress": True, "local_discovery": False}
    return join(home=home, tasks=rows, test_tasks=test, **defaults | settings)


@collecting_seldom()
def join(
    invite: str | None = None,
    *,
    config: str | Path | None = None,
    on_round: Callable[[dict[str, Any]], None] | None = None,
    stop_when: Callable[[dict[str, Any]], object] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> "Run":
    """Train until the run ends or a signal stops the node, and return its last status with its model.

    `settings` are the flags of `swarmnode join`. `tasks` and `test_tasks` may also be rows, and `reward` a
    function or a list of them. `on_round` and `stop_when` get each line of metrics.jsonl, and the node saves
    and returns once `stop_when` gives a true value. `progress` is on by default in a notebook.
    """
    started = time.monotonic()
    from swarmnode.cli.display import in_notebook
    from swarmnode.cli.watching import watched
    from swarmnode.config.settings import load_settings
    from swarmnode.node.join import run_node
    from swarmnode.node.lifecycle.stopping import Stopped
    from swarmnode.node.startup.remembered import recall
    from swarmnode.notebook.inputs import as_file_names, as_reward_file
    from swarmnode.notebook.run import Run
    from swarmnode.notebook.showing import showing_training
    from swarmnode.storage.home import Home
    from swarmnode.storage.records import RoundMetrics

    def after_round(metrics: RoundMetrics) -> None:
        if on_round:
            on_round(metrics.as_json())
        if stop_when and stop_when(metrics.as_json()):
            raise Stopped

    home = Home(load_settings({"home": settings.get("home")}, config).home)
    with TemporaryDirectory() as folder:
        for key, name in (("tasks", "rows"), ("test_tasks", "test")):
            settings[key] = as_file_names(settings.get(key), name, Path(folder))
        settings["reward"] = as_reward_file(settings.get("reward"), home)
        loaded, saved_flags = recall("join", settings | {"invite": invite}, config)
        is_shown = in_notebook() if progress is None else progress
        with watched(loaded, loaded.home), showing_training() if is_shown else nullcontext():
            run_node(loaded, after_round, saved_flags=saved_flags, started=started)
    kept = {"threads", "question_column", "max_new_tokens", "dtype", "quantize", "max_memory"}
    # A signal may come before the node has a status.
    last = status(home.path) if home.status_file.exists() else {}
    return Run(last, home.path, loaded.model_dump(include=kept & loaded.model_fields_set))


@collecting_seldom()
def simulate(
    scenario: str | Path | None = None,
    *,
    out: str | Path = "simulation",
    jobs: int | None = None,
    processes: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Run a scenario, and return what summary.json holds. `settings` replace keys at the top of its file."""
    from swarmnode.cli.display import showing_progress
    from swarmnode.sim import runner
    from swarmnode.sim.scenario import load_scenario
    from swarmnode.storage.home import Home

    folder = Path(out).expanduser().absolute()
    Home(folder).check("simulation")  # before the scenario's task files are stored there
    with showing_progress():
        loaded = load_scenario(scenario, settings, Home(folder).store)
        return runner.simulate(loaded, folder, processes, jobs).summary.as_json()


def status(home: str | Path | None = None) -> dict[str, Any]:
    """The state of the node in `home`, running or stopped."""
    from swarmnode.node.health import diagnose
    from swarmnode.storage.files import FORMAT
    from swarmnode.storage.home import Home

    found = (folder := Home.at(home)).status()
    return {"format": FORMAT} | found.model_dump() | {"health": asdict(diagnose(found, folder))}


@collecting_seldom()
def evaluate(
    home: str | Path | None = None,
    *,
    tasks: Any = None,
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
    best: bool = False,
    last: bool = False,
    from_adapter: str | Path | None = None,
    model: str | Path | None = None,
    **scoring: Any,
) -> dict[str, Any]:
    """Accuracy of the base and the trained model, on `questions` held-out questions of each task.

    The other arguments are the flags of `swarmnode eval`. `tasks` and `test_tasks` may also be rows.
    """
    from swarmnode.cli.display import showing_progress
    from swarmnode.config.settings import load_settings
    from swarmnode.eval.compare import EvalOptions, compare_with_base
    from swarmnode.eval.weights import which_weights
    from swarmnode.notebook.inputs import as_file_names

    given: dict[str, object] = {
        "home": home,
        "max_new_tokens": max_new_tokens,
        "threads": threads,
    }
    given |= {"question_column": question_column, "answer_column": answer_column}
    given |= {"answer_check": answer_check, "tolerance": tolerance}
    asking = EvalOptions(
        *(
            questions,
            scoring.pop("group_size", samples),
            all,
            greedy,
            Path(save).expanduser() if save else None,
            which_weights(best, last),
        ),
        adapter=str(from_adapter) if from_adapter else None,
        model=str(model) if model else None,
    )
    with TemporaryDirectory() as folder, showing_progress():
        given["tasks"] = as_file_names(tasks, "test", Path(folder))
        scoring["test_tasks"] = as_file_names(scoring.get("test_tasks"), "test-rows", Path(folder))
        return dict(compare_with_base(load_settings(given | scoring), asking))


@collecting_seldom()
def predict(
    questions: Any,
    out: str | Path | None = None,
    home: str | Path | None = None,
    *,
    best: bool = False,
    last: bool = False,
    **settings: Any,
) -> Any:
    """The trained model's answer to a text, or its list of answers to several texts or rows.

    With `out`, `questions` names a file, whose rows are written to `out` with their answers. `settings` are
    the flags of `swarmnode predict`.
    """
    from swarmnode.cli.display import showing_progress
    from swarmnode.config.settings import load_settings
    from swarmnode.eval.weights import which_weights
    from swarmnode.handover.predict import predict_file
    from swarmnode.notebook.predicting import answers_to, predictor_for

    given = settings | {"home": home}
    with showing_progress():
        predictor = predictor_for(given, which_weights(best, last))
        if out is None:
            return answers_to(questions, predictor, given)
        return predict_file(predictor, str(questions), Path(out).expanduser(), load_settings(given))


@collecting_seldom()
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
    last: bool = False,
) -> Path:
    """Write the trained model to the folder `out`. The rest are the flags of `swarmnode export`."""
    from swarmnode.cli.display import showing_progress
    from swarmnode.eval.weights import choose_weights, which_weights
    from swarmnode.handover.export import export_model
    from swarmnode.storage.home import Home

    which = which_weights(best, last)
    with showing_progress():
        weights = choose_weights(Home.at(home), str(from_adapter) if from_adapter else None, model, which)
        llama_cpp = Path(gguf).expanduser() if gguf else None
        return export_model(weights, Path(out).expanduser(), adapter, push, llama_cpp)
