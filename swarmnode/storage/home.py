"""The folder that holds everything a node keeps. docs/home.md describes each file."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout

from swarmnode.config.settings import load_settings
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.identity import Identity
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import Damaged, read_as, write_atomically
from swarmnode.storage.migrations.home import swarm_of_unlabelled_members
from swarmnode.storage.ownership import NODE_HOME, SIMULATION
from swarmnode.storage.records import KnownMember, KnownMembers, Leaderboard, NodeStatus
from swarmnode.storage.refusals import COULD_NOT_START, last_refusal
from swarmnode.storage.saved_config import Membership, Profile, SavedConfig, editing_config, load_config
from swarmnode.storage.spend import Ledger

User = Literal["node", "simulation"]
_KINDS = {"node": NODE_HOME, "simulation": SIMULATION}
DAMAGED_STATUS = "Its status.json is damaged."


def shell_path(path: Path) -> str:
    """A path as a shell takes it. The user's own folder is written `~`, which is shorter and names nobody."""
    with suppress(ValueError, RuntimeError):
        if (own := Path.home()) != own.parent:
            return f"~/{shlex.quote(path.relative_to(own).as_posix())}"
    return shlex.quote(str(path))


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.key_file = path / "identity.key"
        self.config_file = path / "node.json"
        self.status_file = path / "status.json"
        self.metrics_file = path / "metrics.jsonl"
        self.baseline_file = path / "baseline.json"
        self.swarm_file = path / "swarm.json"
        self.leaderboard_file = path / "leaderboard.json"
        self.online_file = path / "online.jsonl"
        self.pause_file, self.stop_file = path / "pause", path / "stop"
        self.log_file = path / "node.log"
        self.checkpoints = path / "checkpoints"
        self.starting_adapter = self.checkpoints / "start"  # a copy of --from-adapter, for `eval`
        self.store = BlobStore(path / "tasks")
        self.base_replies = self.store.folder / "base-replies.json"
        self.ledger = Ledger(self.store.folder)
        self._lock_file = path / "lock"

    @classmethod
    def at(cls, given: str | Path | None) -> Self:
        """The home at `given`, or else the home from the environment, the settings file or the default."""
        home = cls(load_settings({"home": given}).home)
        if not NODE_HOME.owns(home.path):  # otherwise a user's own node.json could be read and changed
            home.check()
        return home

    def command(self, words: str) -> str:
        """A command for this home, quoted so that a user can paste it from a message."""
        return f"`{self.command_line(words)}`"

    def command_line(self, words: str) -> str:
        return f"swarmnode {words} --home {shell_path(self.path)}"

    def swarm_folder(self, swarm: bytes) -> Path:
        return self.path / "swarms" / swarm.hex()

    def check(self, user: User = "node") -> None:
        """Raises if the folder holds a file of the user's under a name that we write. Nothing is written."""
        _KINDS[user].check(self.path)

    def make(self, user: User = "node") -> None:
        """Creates or claims the folder, unless `check` refuses it. Call this before the first write."""
        with self._explaining_errors(_KINDS[user].option):
            _KINDS[user].claim(self.path)

    @contextmanager
    def locked(self, user: User = "node", option: str = "--home") -> Iterator[None]:
        self.make(user)
        lock = FileLock(self._lock_file, timeout=1, mode=0o600)  # `is_running` holds the lock briefly
        with self._explaining_errors(option):
            try:
                lock.acquire()
            except Timeout:
                raise SwarmnodeError(
                    f"A {user} is already running in {self.path}. Stop it, or give this one its own {option}."
                ) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _explaining_errors(self, option: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SwarmnodeError(
                f"Cannot use {self.path} as a home: {error.strerror}. "
                f"Give {option} a folder that you can write to."
            ) from None

    def is_running(self) -> bool:
        """Whether a process holds the home's lock. Locking empties a file, so a user's `lock` is skipped."""
        if not (self._lock_file.is_file() and any(kind.owns(self.path) for kind in _KINDS.values())):
            return False
        try:
            with FileLock(self._lock_file, timeout=0.1, mode=0o600, poll_interval=0.01):
                return False
        except Timeout:
            return True

    def identity(self) -> Identity:
        """The node's key, generated on first use. A damaged key raises an error and is never replaced."""
        if not self.key_file.exists():
            write_atomically(self.key_file, Identity.generate().to_key_file())
        try:
            return Identity.from_key_file(self.key_file.read_bytes())
        except ValueError as error:
            raise Damaged(
                f"{self.key_file} is damaged: {error}.", "Restore it, or delete it to get a new identity."
            ) from None

    def config(self) -> SavedConfig:
        """The saved config. Empty for a folder that is not a home, whose files are the user's."""
        return load_config(self.config_file) if NODE_HOME.owns(self.path) else SavedConfig()

    def profile(self) -> Profile | None:
        return self.config().profile

    def save_profile(self, profile: Profile) -> None:
        with editing_config(self.config_file) as config:
            config.profile = profile

    def membership(self) -> Membership | None:
        return self.config().membership

    def save_membership(self, membership: Membership) -> None:
        with editing_config(self.config_file) as config:
            config.membership = membership

    def members(self, swarm: bytes) -> list[KnownMember]:
        known = read_as(KnownMembers, self.swarm_file) or KnownMembers()
        described = known.swarm_id or swarm_of_unlabelled_members(self.path)
        return known.nodes if described == swarm.hex() else []

    def leaderboard(self, swarm: bytes) -> Leaderboard:
        board = read_as(Leaderboard, self.leaderboard_file)
        return board if board and board.swarm_id == swarm.hex() else Leaderboard()

    def trained_profile(self) -> Profile:
        if (profile := self.profile()) is None:
            raise SwarmnodeError(
                f"No node has trained in {self.path}. Check --home, or run {self.command('join')} first."
            )
        if profile.endpoint:
            raise SwarmnodeError(
                f"The node in {self.path} samples from a server, and has no model of its own.",
                "Give the --home of a node that trains.",
            )
        return profile

    def status(self) -> NodeStatus:
        if (status := self.status_if_any()) is None:
            raise SwarmnodeError(
                f"No node has run in {self.path}. Check --home, or start one with {self.command('join')}."
            )
        return status

    def status_if_any(self) -> NodeStatus | None:
        """status.json, corrected if the node was killed or its last start failed. None if no node has run."""
        try:
            status = read_as(NodeStatus, self.status_file)
        except Damaged:
            status = self._status_in_place_of_damaged()
        if status:
            status.spend = self.ledger.spend()  # `eval` and others spend while the node is stopped
            status.saved = Checkpoints(self.checkpoints).saved_weights()
        if status and status.is_active:
            if self.is_running():
                return status
            status.state, status.peers, status.paused_by, status.learners = "stopped", 0, None, []
            status.detail, status.was_killed = "It was killed.", True
        refusal, updated = last_refusal(self.path), (status and status.updated) or 0
        if refusal and refusal.time > updated:
            status = status or NodeStatus(updated=refusal.time)
            # A command that failed after its node had started has put the cause in status.json itself.
            never_started = status.state != "failed" or updated < (refusal.started or refusal.time)
            if never_started or status.unsaved_flags:
                status.given_settings = list(refusal.given)
            if never_started:
                status.state, status.detail = "failed", f"{COULD_NOT_START} {refusal.message}"
        return status

    def _status_in_place_of_damaged(self) -> NodeStatus:
        """What the home's other files tell. The next start writes status.json anew."""
        config, modified = self.config(), self.status_file.stat().st_mtime
        status = NodeStatus(state="failed", detail=DAMAGED_STATUS, updated=modified)
        status.round = Checkpoints(self.checkpoints).newest_round() or 0
        if config.profile:
            status.role, status.model = "train", config.profile.model
        elif "seed" in config.flags:
            status.role = "seed"
        return status

    def last_status(self) -> NodeStatus:
        """The last run's status, for the next run to continue. Empty if the file is absent or damaged."""
        try:
            return read_as(NodeStatus, self.status_file) or NodeStatus()
        except Damaged:
            return NodeStatus()
