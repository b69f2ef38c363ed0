"""The commands that use a trained model: they measure it, ask it questions and export it."""

import io
import json
import sys
from pathlib import Path
from typing import Any, cast

import click

import swarmnode
from swarmnode.cli.help import command
from swarmnode.cli.logs import printing_logs, to_standard_error
from swarmnode.cli.options import (
    COUNT,
    HARDWARE_OPTIONS,
    SCORING_OPTIONS,
    asked_model_options,
    group_size_option,
    json_option,
    setting_options,
    weights_options,
)
from swarmnode.config.settings import load_settings
from swarmnode.config.user_input import require_text
from swarmnode.errors import SwarmnodeError
from swarmnode.handover.next_steps import log_next_steps, steps_after_export
from swarmnode.storage.home import Home

_CHAT_HELP = "/compare turns the base model's answers on or off. /reset starts anew. /quit or Ctrl-D ends."
_weights_options = weights_options(
    "The base model of --from-adapter, or the full-precision base of a home whose model is quantised."
)
_reply_length_option = setting_options(
    "max_new_tokens", help="The longest reply, in tokens. Default: as in training."
)


@command(
    "eval",
    example="swarmnode eval --home run --test-tasks test.csv --greedy",
    first=("home", "test_tasks", "questions", "greedy", "save", "model", "device", "as_json"),
)
@asked_model_options
@setting_options(
    "test_tasks",
    help="Ask every row of this file. It is read with the columns that the home was given, and a warning "
    "says if any row was trained on.",
)
@setting_options(
    "tasks",
    help="Ask held-out questions of these tasks: files, data sets, .py tasks or built-in tasks, as for "
    "`join`. Default: the tasks of the last `join`.",
)
@click.option(
    "--questions",
    type=int,
    default=50,
    metavar="N",
    help="Held-out questions to ask of each task. It does not limit --all or --test-tasks. Default: 50.",
)
@click.option(
    "--all",
    is_flag=True,
    help="Ask every row of each task's test file, or of the task file itself if it has none. A warning says "
    "if any row was trained on.",
)
@click.option(
    "--greedy",
    is_flag=True,
    help="Ask each question once and take the likeliest reply, which is quicker. Without it, replies are "
    "also sampled at temperature 1.",
)
@group_size_option(4)
@click.option(
    "--save",
    metavar="FILE",
    help="Write every reply to this new file, as JSON Lines. Each line has the `reward`, the `question` and "
    "the true `answer`. For a task file, `row` counts from 0 in the `train` or `test` file that `file` "
    "names.",
)
@_reply_length_option
@setting_options(*SCORING_OPTIONS, *HARDWARE_OPTIONS)
@json_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Compare the trained model with the one it started from.

    Both models answer the same held-out questions, which training never saw. The trained model is the one
    that `export` would write. With --from-adapter, the adapter is compared with its base model; with --model
    alone, that model is measured by itself, and the result has no base or gain.

    It can run beside the node. The starting model's replies to single-turn tasks are kept, so a second
    `eval` runs only the trained model.
    """
    from swarmnode.cli.reports import print_evaluation
    from swarmnode.eval.compare import Evaluation

    with to_standard_error():
        result = swarmnode.evaluate(**arguments)
        if as_json:
            click.echo(json.dumps(result, indent=2))
            return
        print_evaluation(cast(Evaluation, result))
        if result["round"] and not (arguments["from_adapter"] or arguments["model"]):
            choice = " --best" if arguments["best"] else " --last" if arguments["last"] else ""
            export = Home.at(arguments["home"]).command_line(f"export model-round-{result['round']}{choice}")
            log_next_steps({"Export this model": export})


@command(example="swarmnode export my-model --home run")
@click.argument("out")
@_weights_options
@click.option("--adapter", is_flag=True, help="Write only the LoRA adapter, for peft.")
@click.option("--gguf", metavar="DIR", help="Also write the model as GGUF, using this checkout of llama.cpp.")
@click.option(
    "--push",
    metavar="REPO",
    help="Also upload it to this Hugging Face repository, like your-name/my-model. A new one is private.",
)
def export(**arguments: Any) -> None:
    """Save the trained model for transformers and Ollama.

    OUT is a new or empty folder. It gets the weights with the adapter merged in, a Modelfile for Ollama, and
    a model card that says how to prompt the model.
    """
    with printing_logs(click.echo):
        swarmnode.export(**arguments)
        log_next_steps(steps_after_export(Path(arguments["out"]).expanduser(), arguments["adapter"]))


@command(example="swarmnode predict new.csv answered.csv --home run")
@click.argument("questions")
@click.argument("out")
@asked_model_options
@setting_options("question_column", "encoding")
@_reply_length_option
@setting_options(*HARDWARE_OPTIONS)
def predict(**arguments: Any) -> None:
    """Answer every row of a file with the trained model.

    QUESTIONS is a file like the one that was trained on, and needs no answers. OUT is a new .csv, .tsv or
    .jsonl file. It gets the same rows, with the model's answers in a column named prediction.
    """
    with to_standard_error():
        swarmnode.predict(**arguments)


@command(example="swarmnode chat --home run --compare")
@click.argument("message", required=False)
@_weights_options
@click.option("--compare", is_flag=True, help="Show the base model's answer beside the trained one.")
@click.option(
    "--as-task",
    is_flag=True,
    help="Ask each message alone, with the prompt that was used in training. Training shows most there.",
)
@click.option(
    "--max-new-tokens",
    type=COUNT,
    default=512,
    metavar="N",
    help="The longest reply, in tokens. Default: 512.",
)
@click.option(
    "--temperature",
    type=click.FloatRange(0, 10),
    default=0.0,
    metavar="N",
    help="How much replies vary, from 0 to 10. 0 always takes the likeliest token. Default: 0.",
)
@setting_options(*HARDWARE_OPTIONS)
def chat(
    message: str | None,
    from_adapter: str | None,
    model: str | None,
    best: bool,
    last: bool,
    compare: bool,
    as_task: bool,
    max_new_tokens: int,
    temperature: float,
    **flags: Any,
) -> None:
    """Talk to the trained model.

    It works while the node trains. With a MESSAGE, it prints the answer and ends. In a chat, /compare turns
    the base model's answers on or off, /reset starts anew, and /quit ends.
    """
    from swarmnode.eval.weights import choose_weights, which_weights
    from swarmnode.handover.chat import Chat

    settings = load_settings(flags)
    with to_standard_error():
        weights = choose_weights(Home(settings.home), from_adapter, model, which_weights(best, last))
        session = Chat(weights, settings, max_new_tokens, temperature, as_task)

    def reply(text: str, label: str = "", is_base: bool = False) -> None:
        click.echo(label, nl=False)
        is_whole = session.say(text, is_base, lambda piece: click.echo(piece, nl=False))
        click.echo("" if is_whole else " [cut off]")

    def answer(text: str) -> None:
        reply(text, "trained: " if compare else "")
        if compare:
            reply(text, "base:    ", is_base=True)

    if message is not None:
        return answer(message)
    after = "" if session.round is None else f", after round {session.round}"
    click.echo(f"{session.name}{after}. {_CHAT_HELP}", err=True)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # so that a bad byte spoils only its own line
    while True:
        try:
            text = input("> " if sys.stdin.isatty() else "").strip()
            require_text(text, "That message")
            if text.lower() in ("/quit", "/exit", "/bye"):
                return None
            if text.lower() == "/reset":
                session.reset()
            elif text.lower() == "/compare":
                compare = not compare
                session.show_base_the_conversation()
            elif text:
                answer(text)
        except EOFError:
            return None
        except SwarmnodeError as error:
            click.echo(str(error), err=True)


COMMANDS = (evaluate, predict, chat, export)
