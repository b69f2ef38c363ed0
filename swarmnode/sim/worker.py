"""The process that carries out one run. It ends when its input closes, so it cannot be orphaned."""

import os
import signal
import sys
import threading
from pathlib import Path

from swarmnode.errors import SwarmnodeError, innermost
from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import RUN_FILE, Run, RunSpec
from swarmnode.storage.files import read_as


def main(folder: Path, threads: int) -> None:
    def leave_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()
    spec = read_as(RunSpec, folder / RUN_FILE)
    assert spec
    try:
        run = Run(spec.arm_as_begun(), spec.seed, folder)
        run.finish(InProcessRun(run, threads).run())
    except* (SwarmnodeError, OSError) as failures:
        print(innermost(failures), file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
