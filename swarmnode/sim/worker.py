"""The child process that plays one run of a simulation."""

import os
import sys
from pathlib import Path

from swarmnode.child_process import Parent
from swarmnode.errors import SwarmnodeError, innermost
from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import Run, read_spec


def main(folder: Path, threads: int) -> None:
    Parent().exit_with_parent()
    spec = read_spec(folder)
    assert spec
    try:
        run = Run.stored(folder, spec).as_begun()
        run.finish(InProcessRun(run, threads).run())
    except* (SwarmnodeError, OSError) as failures:
        print(innermost(failures), file=sys.stderr, flush=True)  # the parent reports run.log's last line
        os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
