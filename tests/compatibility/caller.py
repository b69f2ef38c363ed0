"""A user's program. It reads a call from each line of its input, and answers with a line of JSON."""

import contextlib
import inspect
import io
import json
import os
import runpy
import sys
import traceback

import swarmnode


def command(*arguments):
    return _as_main(runpy.run_module, "swarmnode", ["swarmnode", *arguments])


def script(folder, path, *arguments):
    with contextlib.chdir(folder):
        return _as_main(runpy.run_path, path, [path, *arguments])


def join(settings):
    lines = []
    return {"status": swarmnode.join(on_round=lines.append, **settings), "on_round": lines}


def function(name, arguments):
    return getattr(swarmnode, name)(**arguments)


def interface():
    """Each public name, with the name, kind and default of each parameter."""
    public = {name: getattr(swarmnode, name) for name in swarmnode.__all__}
    return {
        name: [
            (one.name, one.kind.name, "required" if one.default is one.empty else repr(one.default))
            for one in (inspect.signature(value).parameters.values() if inspect.isfunction(value) else ())
        ]
        for name, value in public.items()
    }


def _as_main(run, target, argv):
    sys.argv = argv
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            run(target, run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise RuntimeError(f"{argv} exited with {end.code}:\n{printed.getvalue()}") from None
    return printed.getvalue()


def serve():
    # Keep the pipes from whatever the calls print or start.
    calls, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    functions = {one.__name__: one for one in (command, script, join, function, interface)}
    for line in calls:
        name, *arguments = json.loads(line)
        try:
            reply = json.dumps({"result": functions[name](*arguments)}, default=os.fspath)
        except Exception:  # noqa: BLE001 - the test reports it
            reply = json.dumps({"error": traceback.format_exc()})
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    serve()
