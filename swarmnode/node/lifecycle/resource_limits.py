"""Pausing a node: on request, outside its hours, on battery, or while other programs need the CPU."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from swarmnode.config.models import LimitSettings
from swarmnode.config.user_input import read_hours
from swarmnode.storage.home import Home
from swarmnode.storage.records import PauseCause

_LOOK_SECONDS = 0.5
_LOAD_SECONDS, _CALM_SECONDS = 2.0, 10.0
_LOW_PRIORITY = 10


class Pause(NamedTuple):
    cause: PauseCause
    detail: str


class ResourceLimits:
    def __init__(
        self,
        settings: LimitSettings,
        pause_file: Path,
        check_for_stop: Callable[[], None],
        on_change: Callable[[Pause | None], None],
    ) -> None:
        """`on_change` is called with each pause, and with None when the node goes on."""
        self.paused_seconds = 0.0
        self._settings, self._check_for_stop, self._on_change = settings, check_for_stop, on_change
        self._pause_file = pause_file
        self._looked = self._busy_at = -math.inf
        self._load = (time.monotonic(), _others_cpu_seconds())

    def wait_while_paused(self) -> None:
        """Blocks during a pause. It is called before every forward pass, so a pause can begin mid-round."""
        self._check_for_stop()
        started, told = time.monotonic(), None
        if started - self._looked < _LOOK_SECONDS:
            return
        while (reason := self._reason()) or told:
            if reason != told:
                self._on_change(told := reason)
            if reason:
                time.sleep(_LOOK_SECONDS)
                self._check_for_stop()
        self._looked = time.monotonic()
        self.paused_seconds += self._looked - started

    def _reason(self) -> Pause | None:
        settings, now = self._settings, time.localtime()
        if self._pause_file.exists():
            return Pause(
                "command",
                f"Paused by `swarmnode pause`. {Home(self._pause_file.parent).command('resume')} goes on.",
            )
        if settings.hours and not any(
            is_within(span, 60 * now.tm_hour + now.tm_min) for span in settings.hours
        ):
            return Pause("hours", f"Paused outside its hours, {', '.join(settings.hours)}.")
        if settings.on_battery == "pause" and _is_unplugged():
            return Pause("battery", "Paused on battery. Plug the machine in, or use --on-battery run.")
        if settings.yield_cpu and self._others_are_busy(settings.yield_cpu):
            return Pause(
                "cpu", f"Paused while other programs use more than {settings.yield_cpu:.0%} of the CPU."
            )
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
    """Lowers the process's priority. Call it before any thread starts: Linux keeps a priority per thread."""
    process = psutil.Process()
    with suppress(psutil.Error):
        if sys.platform == "win32":
            process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        else:
            process.nice(max(process.nice(), _LOW_PRIORITY))


def _is_unplugged() -> bool:
    with suppress(AttributeError, OSError):  # not every system has the sensor
        battery = psutil.sensors_battery()
        return battery is not None and battery.power_plugged is False
    return False


def _others_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0.0) - time.process_time())
