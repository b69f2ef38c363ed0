"""Results as people read them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from swarmnode.storage.records import NodeStatus, RoundMetrics
from swarmnode.storage.spend import Spend
from swarmnode.storage.totals import RECENT

if TYPE_CHECKING:
    from swarmnode.eval.compare import Evaluation
    from swarmnode.eval.heldout import Accuracy


def status_rows(status: NodeStatus) -> list[tuple[str, str]]:
    total = "" if status.rounds is None else f" of {status.rounds}"
    refused = ", ".join(f"{count} {reason}" for reason, count in sorted(status.rejected.items()))
    alone = ", training alone" if (status.state, status.role, status.peers) == ("running", "train", 0) else ""
    model = status.model or ("none" if status.role in ("seed", "observe") else "not chosen yet")
    troubles = [("Distrusts", ", ".join(status.banned)), ("Rollbacks", str(status.rollbacks or ""))]
    skipped = f"{status.questions_skipped} questions that were too long" if status.questions_skipped else ""
    troubles += [
        ("Skipped", skipped),
        ("Undone", f"{status.rounds_undone} rounds, by kills" if status.rounds_undone else ""),
        ("Warning", status.advice),
        ("Problem", status.trouble * status.is_active),
    ]
    made = f"{status.groups_sampled} made, {status.groups_flat} flat, " if status.groups_sampled else ""
    taught = f", {status.groups_taught} used by peers" if status.groups_taught else ""
    return [
        ("State", f"{status.state}. {status.detail}"),
        ("Model", model),
        ("Swarm", status.swarm or "not known yet"),
        ("Round", f"{status.round}{total}"),
        *_reward_rows(status),
        ("Peers", f"{status.peers}{alone}"),
        ("Their groups", f"{status.groups_received} received, {status.groups_used} used"),
        ("Our groups", f"{made}handed over {status.groups_given} times{taught}"),
        *_spend_rows(status.spend or Spend()),
        ("Rejected", refused or "nothing"),
        *(row for row in troubles if row[1]),
    ]


def _reward_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    if status.reward_recent is not None:
        yield "Reward", f"{status.reward_recent:.3f} over the last {min(status.round, RECENT)} rounds"
    if status.heldout is not None:
        base = "" if status.heldout_base is None else f", against the base model's {status.heldout_base:.3f}"
        yield "Held out", f"{status.heldout:.3f}{base}"


def _spend_rows(spend: Spend) -> Iterator[tuple[str, str]]:
    for role, usage in sorted(spend.by_server.items()):
        text = (
            f"{usage.requests:,} requests, {usage.prompt_tokens:,} prompt tokens, "
            f"{usage.completion_tokens:,} completion tokens"
        )
        if usage.estimated_requests:
            text += f" (estimated for {usage.estimated_requests:,} requests)"
        if usage.unconfirmed_tokens:
            text += f", and up to {usage.unconfirmed_tokens:,} for replies that were lost"
        yield role.capitalize(), text
    if spend.budget is not None:
        yield "Token budget", f"{spend.budget_used:,} of {spend.budget:,} spent"
    elif spend.by_server:
        yield "Token budget", f"{spend.tokens:,} spent, with no limit"


def status_text(status: NodeStatus) -> str:
    rows = status_rows(status)
    rows += [("Name", str(status.name)), ("Peer id", status.peer_id)] if status.peer_id else []
    rows += [("Address", address) for address in status.addresses]
    return "\n".join(f"{name:<14}{value}" for name, value in rows)


def taught_text(line: RoundMetrics) -> str:
    count = line.demonstrations_used
    return f", with {count} demonstration{'s' * (count > 1)}" if count else ""


def round_text(line: RoundMetrics) -> str:
    company = f"{line.peers} peer{'s' * (line.peers > 1)}" if line.peers else "alone"
    reward = "" if line.reward_local is None else f"reward {line.reward_local:.3f}  "
    return (
        f"round {line.round}  {reward}"
        f"groups {line.groups_local} local + {line.groups_external} external{taught_text(line)}  "
        f"{company}  {line.seconds:.1f} s"
        + (f"  held-out {line.heldout:.3f}" if line.heldout is not None else "")
    )


def print_evaluation(result: "Evaluation") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    is_accuracy = bool(result["pass_at"])
    shown = _percent if is_accuracy else _reward
    table = Table(
        "Task",
        title=Text(f"{result['model']} after round {result['round']}"),
        caption=f"{'Accuracy in percent' if is_accuracy else 'Mean reward'}, with 95% intervals",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
    )
    modes = list(result["overall"]["base"])
    for heading in (
        *(f"{model}\n{mode}" for mode in modes for model in ("base", "trained")),
        "best\nconstant",
    ):
        table.add_column(heading, justify="right")
    levels = {f"level {level}": block for level, block in result["levels"].items()}
    for section in (result["tasks"], levels, {"all": result["overall"]}):
        for name, block in section.items():
            cells = (shown(model[mode]) for mode in modes for model in (block["base"], block["trained"]))
            table.add_row(name, *cells, f"{100 * block['constant']:.0f}")
        table.add_section()
    console = Console(highlight=False)
    console.print(table)
    measure, style = ("accuracy", ".1%") if is_accuracy else ("reward", ".3f")
    console.print(
        f"Mean {modes[0]} {measure}: {result['base']:{style}} base, {result['trained']:{style}} trained."
    )
    shares = {
        f"pass@{k}": {model: found[k]["accuracy"] for model, found in result["pass_at"].items()}
        for k in list(result["pass_at"].get("base", ()))[1:]
    }
    for name, share in (shares | {"Cut off": result["cut_off"], "No answer": result["unanswered"]}).items():
        console.print(f"{name}: {share['base']:.1%} base, {share['trained']:.1%} trained.")


def print_leaderboard(board: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def checked(row: Any) -> str:
        return "" if row["accuracy"] is None else (_percent if board["is_accuracy"] else _reward)(row)

    caption = "* Self-reported. Verified: its groups that this node checked. Taught: those that others used."
    table = Table(caption=caption, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for heading in ("", "Node", "Model", "Checked", "Round", "Held out*", "Verified", "Taught*"):
        table.add_column(
            heading, justify="left" if heading in ("Node", "Model") else "right", overflow="fold"
        )
    for row in board["members"]:
        claims = row["self_reported"]
        table.add_row(
            str(row["rank"] or ""),
            Text(row["name"]),
            Text((row["model"] or "").rpartition("/")[2]),
            checked(row),
            f"{claims['round'] or 0}*" if row["checked_round"] is None else str(row["checked_round"]),
            "" if claims["heldout"] is None else f"{claims['heldout']:.0%}*",
            str(row["verified"] or 0),
            f"{claims['used']}*",
        )
    for row in board["bases"]:
        table.add_row("", "(base)", Text(row["model"].rpartition("/")[2]), checked(row))
    console = Console(highlight=False)
    console.print(table)
    if board["questions"]:
        measure = "accuracy in percent" if board["is_accuracy"] else "mean reward"
        console.print(f"Checked: {measure} on {board['questions']} held-out questions, with 95% intervals.")
    else:
        console.print("No adapter was measured. A member offers its own with `swarmnode join --publish`.")
    for row in board["members"]:
        if row["problem"]:
            console.print(Text(f"{row['name']} is not ranked: {row['problem']}"), soft_wrap=True)


def _reward(estimate: "Accuracy") -> str:
    return f"{estimate['accuracy']:.2f} [dim]\u00b1{estimate['interval'][1] - estimate['accuracy']:.2f}[/dim]"


def _percent(estimate: "Accuracy") -> str:
    low, high = estimate["interval"]
    return f"{100 * estimate['accuracy']:.0f} [dim]{f'({100 * low:.0f}-{100 * high:.0f})':>8}[/dim]"
