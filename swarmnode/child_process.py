"""Child processes, and the messages that they exchange with their parent.

The network, each device, each simulated run and users' Python code run in a child. A message is a kind and
a body, pickled over the child's standard input and output. The parent accepts only plain data and
swarmnode's own records, so no message can make it run code.

`multiprocessing` and the pools built on it do not fit: they import the caller's script again, with torch,
or start helper processes that keep our output open.
"""

import atexit
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from typing import IO, Any

import psutil

log = logging.getLogger(__name__)

_LOG = "log"  # the kind of message that carries a child's log record


class ChildProcess:
    """The parent's end. The child has its own session, so Ctrl-C reaches only the parent."""

    def __init__(
        self,
        module: str,
        *arguments: object,
        variables: Mapping[str, str] | None = None,
        stderr: IO[bytes] | int | None = None,
        log_prefix: str = "",
    ) -> None:
        """Runs `module`, which must call `Parent()`. `variables` are added to its environment."""
        search_path = os.pathsep.join(filter(None, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**os.environ, **(variables or {}), "PYTHONPATH": search_path},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._log_prefix = log_prefix
        self.pid = self._process.pid

    def send(self, kind: str, body: object = None) -> None:
        """Does nothing if the child has ended. `receive` reports that."""
        message = pickle.dumps((kind, body))
        with suppress(OSError, ValueError):
            self._input.write(message)
            self._input.flush()

    def receive(self) -> tuple[str, Any] | None:
        """Waits for the next message, and logs the child's log records meanwhile. None if the child ended."""
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            while True:
                kind, body = _RecordUnpickler(self._output).load()
                if kind != _LOG:
                    return kind, body
                level, text = body
                log.log(level, "%s%s", self._log_prefix, text)
        return None

    def is_running(self) -> bool:
        return self._process.poll() is None

    def close_input(self) -> None:
        """Tells the child that no more messages will come."""
        with suppress(OSError):
            self._input.close()

    def stop(self, grace_seconds: float = 0) -> int:
        """Waits `grace_seconds`, then kills the child and its descendants. Returns its exit code."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        with suppress(OSError, psutil.Error):
            if sys.platform == "win32":
                for descendant in psutil.Process(self.pid).children(recursive=True):
                    descendant.kill()
            elif self.is_running() or not psutil.pid_exists(self.pid):  # an ended child's pid can be reused
                os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()
        code = self._process.wait()
        self.close_input()
        return code


class Parent:
    """The child's end. It takes over the standard input and output, so `print` and `input` do no harm."""

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._lock = threading.Lock()

    def send(self, kind: str, body: object = None) -> None:
        """Does nothing if the parent has ended. `receive` reports that."""
        with self._lock, suppress(OSError):
            _RecordPickler(self._output).dump((kind, body))
            self._output.flush()

    def receive(self) -> tuple[str, Any] | None:
        """Waits for the next message. None once the parent has closed our input, or has been killed."""
        try:
            kind, body = pickle.load(self._input)  # noqa: S301 - from the process that started this one
        except (EOFError, pickle.UnpicklingError):
            return None
        return kind, body

    def forward_logs(self) -> None:
        """Sends swarmnode's log records to the parent's log."""
        logger = logging.getLogger("swarmnode")
        logger.addHandler(_ForwardingHandler(self))
        logger.setLevel(logging.DEBUG)

    def exit_with_parent(self) -> "queue.SimpleQueue[tuple[str, Any]]":
        """Ends this process when the parent ends, however busy it is. Messages go to the returned queue."""
        messages = queue.SimpleQueue[tuple[str, Any]]()

        def read() -> None:
            while message := self.receive():
                messages.put(message)
            os._exit(0)

        threading.Thread(target=read, daemon=True).start()
        return messages


@contextmanager
def exiting_safely() -> Iterator[None]:
    """Wraps the whole of a program that may leave a daemon thread at work when it ends.

    Python's last clean-up kills such a thread by unwinding its stack. If that passes through Rust or C++, as
    in pydantic or wasmtime, glibc aborts with "FATAL: exception not rethrown". So while another thread is
    alive, the process ends once the program's exit handlers have run, before that clean-up.
    """
    code = 0

    def leave_if_threads_remain() -> None:
        if threading.active_count() > 1:
            logging.shutdown()
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError, ValueError):
                    stream.flush()
            os._exit(code)

    atexit.register(leave_if_threads_remain)  # handlers that are registered later run before it
    try:
        yield
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise
    except BaseException:
        code = 1
        raise


class _ForwardingHandler(logging.Handler):
    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        self._parent.send(_LOG, (record.levelno, self.format(record)))


class _RecordPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Sends subclasses of plain types, such as numpy's floats, enums and counters, as the plain type."""
        plain: type[Any]
        for plain in (str, float, int, dict):
            if isinstance(value, plain):
                return plain, (plain(value),)
        return NotImplemented


class _RecordUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        """Allows plain types, built-in exceptions, and swarmnode's records and errors. Imports nothing."""
        found = getattr(sys.modules.get(module), name, None)
        if isinstance(found, type) and found.__module__.partition(".")[0] in ("builtins", "swarmnode"):
            is_record = is_dataclass(found) or issubclass(found, (tuple, Exception))
            if is_record or found in (str, float, int, dict):
                return found
        log.error("A child process sent a %s.%s, which is not plain data.", module, name)
        raise pickle.UnpicklingError(name)
