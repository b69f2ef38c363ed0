"""`swarmnode doctor`: checks that this machine can run a node, and says how to fix each problem."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from swarmnode.algorithm.grpo import clipped_loss
from swarmnode.config.models import ModelSettings, NetworkSettings
from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError, first_line, innermost
from swarmnode.machine import loading_pytorch
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource, locate
from swarmnode.net.interfaces import settle_ports
from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.net.transport import HostOptions, Transport, Unreachable, WrongPeer, receive_frame, send_frame
from swarmnode.node.startup.resume import resume_settings, with_membership
from swarmnode.progress import working
from swarmnode.protocol.address import is_public, is_relayed, parse_peer
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.frames import MAX_HELLO_BYTES, Hello, membership_proof
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import DEFAULT_SWARM, SwarmFiles

_GB = 10**9
_ANSWER_SECONDS = 10


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "fail"]
    check: str
    detail: str
    fix: str = ""


def examine(settings: Settings, benchmark: bool = False) -> Iterator[Finding]:
    home = Home(settings.home)
    try:
        settings, _ = resume_settings(with_membership(settings, DEFAULT_SWARM), home)
        identity = home.identity() if home.key_file.exists() else None
    except SwarmnodeError as error:
        yield _failure("home", error)
        return
    yield _disk(home.path)
    try:
        files = SwarmFiles(home, str(settings.invite))
    except SwarmnodeError as error:
        yield _failure("invite", error)
        files = SwarmFiles(home, DEFAULT_SWARM)
    try:
        # Two libp2p hosts with the same key would receive each other's streams.
        in_use = identity is not None and home.is_running()
        with working("Checking the network"):
            findings = trio.run(_network, settings, files.invite, None if in_use else identity, in_use)
        yield from findings
    except (SwarmnodeError, ExceptionGroup) as error:
        yield _failure("transport", innermost(error))
    if not settings.endpoint:
        yield from _model(settings, Workload.of(settings, files.manifest()), benchmark)


def _failure(check: str, error: BaseException) -> Finding:
    if isinstance(error, SwarmnodeError) and error.fix:
        return Finding("fail", check, error.cause, error.fix)
    return Finding("fail", check, str(error), "See the node's log.")


def _disk(path: Path) -> Finding:
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Finding(
            "fail", "disk", f"Cannot write in {existing}.", "Give --home a folder that you can write to."
        )
    free = shutil.disk_usage(existing).free
    detail = f"{free / _GB:.1f} GB free for {path}."
    if free < 2 * _GB:
        fix = "Make room for a model and three checkpoints, about 2 GB, or move --home."
        return Finding("fail" if free < _GB / 2 else "warn", "disk", detail, fix)
    return Finding("ok", "disk", detail)


def _model(settings: ModelSettings, work: Workload, benchmark: bool) -> Iterator[Finding]:
    check = "hardware"
    try:
        with loading_pytorch():
            from swarmnode.model.planning import hardware, plan
            from swarmnode.model.planning.shape import read_shape
        with working("Checking the hardware"):
            machine = hardware.detect(settings.device)
        if settings.device == "auto" and machine.device == "cpu" and (problem := hardware.gpu_problem(None)):
            yield Finding("warn", check, problem.cause, problem.fix)
        precision = "with bf16" if machine.bf16 else "without bf16"
        yield Finding("ok", check, f"{machine.device}, {machine.cores} cores, {precision}.")
        check = "model"
        source = locate(settings.model or plan.suggest_model(machine, settings, work))
        with working("Reading the model's shape"):
            shape = read_shape(source.name, source.folder)
        yield Finding(
            "ok", check, f"{source.name} is reachable, with {shape.parameters / 1e6:,.0f} million parameters."
        )
        check = "memory"
        needed = plan.make_plan(source.name, shape, machine, settings, work).memory
        yield Finding(
            "ok", check, f"It needs up to {needed / _GB:.1f} GB, and {machine.memory / _GB:.1f} GB is free."
        )
        if benchmark:
            check = "exactness"
            yield from _benchmark(source, settings)
    except SwarmnodeError as error:
        yield _failure(check, error)
    except (ImportError, OSError) as error:
        yield Finding("fail", check, f"torch does not load ({first_line(error)}).", "Reinstall it with pip.")


def _benchmark(source: ModelSource, settings: ModelSettings) -> Iterator[Finding]:
    with working("Measuring the model's exactness and speed"):
        from swarmnode.trainer.benchmark import measure

        found = measure(source, settings, clipped_loss)
    detail = (
        f"Log-probabilities are within {found.sampler_gap:.1g} of the model's own code in sampling, and "
        f"{found.trainer_gap:.1g} in training ({found.path}; the limit is {found.tolerance:g}). "
        f"Gradients are within {found.gradient_error:.1%}."
    )
    is_close = found.sampler_gap < found.tolerance and found.trainer_gap < found.tolerance
    if is_close and found.gradient_error <= found.gradient_tolerance:
        yield Finding("ok", "exactness", detail)
    else:
        yield Finding(
            "fail", "exactness", detail, "Try --dtype float32 or --sampler builtin, and report this."
        )
    sampled, trained = f"{found.sampled_per_second:,.0f}", f"{found.trained_per_second:,.0f}"
    yield Finding("ok", "speed", f"It samples {sampled} tokens a second, and trains on {trained}.")


async def _network(
    settings: NetworkSettings, invite: Invite, identity: Identity | None, in_use: bool
) -> list[Finding]:
    listen = [re.sub(r"(?<=p/)\d+", "0", one) for one in settings.listen] if in_use else settings.listen
    with tempfile.TemporaryDirectory() as folder:
        key_file = Path(folder, "key")
        key_file.write_bytes((identity or Identity.generate()).to_key_file())
        async with open_host(settings.host, HostOptions(key_file, settle_ports(listen, ()))) as host:
            named = [one for one in (*invite.addresses, *settings.peer) if not one.endswith(host.peer_id)]
            own, members = await host.addresses(), [await _member(host, invite, address) for address in named]
    findings = [Finding("ok", "transport", f"The {settings.host} host starts and listens.")]
    answered = any(member.verdict == "ok" for member in members)
    # One reachable member is enough, so a dead address is only a warning if another address answered.
    findings += [one._replace(verdict="warn", fix="") if answered and one.fix else one for one in members]
    return [*findings, _reachability([*own, *settings.announce], answered)]


async def _member(host: Transport, invite: Invite, address: str) -> Finding:
    contact = parse_peer(address)
    where, connected = contact.addresses[0], False
    proof = membership_proof(invite.secret, invite.swarm, host.peer_id, contact.peer_id)
    theirs = membership_proof(invite.secret, invite.swarm, contact.peer_id, host.peer_id)
    try:
        with trio.fail_after(_ANSWER_SECONDS):
            async with await host.open(contact) as stream:
                connected = True
                await send_frame(stream, Hello(proof=proof, room=0).encode())
                Hello.read(await receive_frame(stream, MAX_HELLO_BYTES), theirs)
    except (Unreachable, Rejected, trio.TooSlowError) as error:
        if isinstance(error, Rejected) and error.reason is Reason.UNSUPPORTED_VERSION:
            return Finding("fail", "address", f"{where} runs a newer release.", "Upgrade swarmnode.")
        if connected:
            fix = (
                "Ask the organiser for a new invite, whether your peer id is banned or needs allowing, "
                "and whether that node runs an older release."
            )
            return Finding("fail", "address", f"{where} answers, but does not admit this node.", fix)
        if isinstance(error, WrongPeer):
            return Finding(
                "fail", "address", f"{where} now belongs to another node.", "Ask for a new invite."
            )
        fix = "Ask whether that node is running with its port open, or ask any member for a new invite."
        if not is_public(where):
            fix = "It is a local address. From another network, ask for an invite with a public one. " + fix
        return Finding("fail", "address", f"{where} does not answer.", fix)
    finally:
        await host.disconnect(contact.peer_id)  # otherwise the peer's next address would pass without a dial
    return Finding("ok", "address", f"{where} answers, and is in the swarm.")


def _reachability(own: list[str], has_member: bool) -> Finding:
    if public := [one for one in own if is_public(one) and not is_relayed(one)]:
        detail = (
            f"This machine has a public address, {public[0].split('/')[2]}. A firewall may still block it."
        )
        return Finding("ok", "reachability", detail)
    if has_member:
        return Finding("ok", "reachability", "No public address, and none is needed: this node calls out.")
    fix = "Get an invite that names a reachable member, forward a port and give --announce, or use --upnp."
    return Finding(
        "warn", "reachability", "No public address and no member in reach: it would train alone.", fix
    )
