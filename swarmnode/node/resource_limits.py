"""When a node should leave the machine to its owner."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from swarmnode.config.settings import Settings
from swarmnode.config.user_input import read_hours
from swarmnode.errors import SwarmnodeError
from swarmnode.node.status import read_status
from swarmnode.storage.home import Home

_LOOK_SECONDS = 0.5
_LOAD_SECONDS, _CALM_SECONDS = 2.0, 10.0
_LOW_PRIORITY = 10
_OBEY_SECONDS = 120.0


class ResourceLimits:
    def __init__(
        self, settings: Settings, check_for_stop: Callable[[], None], tell: Callable[[str | None], None]
    ) -> None:
        """`tell` hears why the node has paused, and None when it goes on."""
        self.paused_seconds = 0.0
        self._settings, self._check_for_stop, self._tell = settings, check_for_stop, tell
        self._pause_file = Home(settings.home).pause_file
        self._looked = self._busy_at = -math.inf
        self._load = (time.monotonic(), _others_cpu_seconds())

    def hold(self) -> None:
        """Called before every pass through the model, so a pause takes hold in the middle of a round."""
        self._check_for_stop()
        started, told = time.monotonic(), None
        if started - self._looked < _LOOK_SECONDS:
            return
        while (reason := self._reason()) or told:
            if reason != told:
                self._tell(told := reason)
            if reason:
                time.sleep(_LOOK_SECONDS)
                self._check_for_stop()
        self._looked = time.monotonic()
        self.paused_seconds += self._looked - started

    def _reason(self) -> str | None:
        settings, now = self._settings, time.localtime()
        if self._pause_file.exists():
            return "Paused by `swarmnode pause`. `swarmnode resume` goes on."
        if settings.hours and not any(
            is_within(span, 60 * now.tm_hour + now.tm_min) for span in settings.hours
        ):
            return f"Paused outside its hours, {', '.join(settings.hours)}."
        if settings.on_battery == "pause" and _is_unplugged():
            return "Paused on battery. Plug the machine in, or use --on-battery run."
        if settings.yield_cpu and self._others_are_busy(settings.yield_cpu):
            return f"Paused while other programs use more than {settings.yield_cpu:.0%} of the CPU."
        return None

    def _others_are_busy(self, limit: float) -> bool:
        now, (since, earlier) = time.monotonic(), self._load
        if now - since >= _LOAD_SECONDS:
            self._load = (now, _others_cpu_seconds())
            if (self._load[1] - earlier) / (now - since) > limit * (psutil.cpu_count() or 1):
                self._busy_at = now
        return now - self._busy_at < _CALM_SECONDS


def is_within(span: str, minute: int) -> bool:
    start, end = read_hours(span)
    return start <= minute < end if start < end else minute >= start or minute < end


def lower_priority() -> None:
    """Before any thread starts: on Linux each has a priority of its own, which it inherits."""
    process = psutil.Process()
    with suppress(psutil.Error):
        if sys.platform == "win32":
            process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        else:
            process.nice(max(process.nice(), _LOW_PRIORITY))


def order(home: Home, action: str) -> str:
    """Pause, resume or stop the node that runs in `home`. Returns its own account, once it has obeyed."""
    status = read_status(home)
    if not home.is_running():
        if action == "stop":
            return "No node is running there."
        raise SwarmnodeError(f"No node is running in {home.path}. Start it with `swarmnode join`.")
    if status["role"] == "observe" or (status["role"] == "seed" and action != "stop"):
        raise SwarmnodeError(
            f"The node in {home.path} does not train. End it with Ctrl-C, or a seed with `stop`."
        )
    if action == "resume":
        home.pause_file.unlink(missing_ok=True)
    else:
        (home.pause_file if action == "pause" else home.stop_file).touch()
    if action != "stop" and status["state"] == "starting":
        return "It is still starting" + ", and will pause before it trains" * (action == "pause") + "."
    deadline = time.monotonic() + _OBEY_SECONDS
    while home.is_running() and (
        action == "stop" or ("`swarmnode pause`" in status["detail"]) != (action == "pause")
    ):
        if time.monotonic() > deadline:
            raise SwarmnodeError(f"The node has not obeyed in {_OBEY_SECONDS:.0f} s. See {home.log_file}.")
        time.sleep(0.2)
        status = read_status(home)
    return str(read_status(home)["detail"])


def _is_unplugged() -> bool:
    with suppress(AttributeError, OSError):  # not every system has the sensor
        battery = psutil.sensors_battery()
        return battery is not None and battery.power_plugged is False
    return False


def _others_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0.0) - time.process_time())
