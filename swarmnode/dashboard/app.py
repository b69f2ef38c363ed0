"""The dashboard's HTTP routes. A release may add routes and JSON keys, but never changes or removes one."""

import mimetypes
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from swarmnode.dashboard.arms_view import arms
from swarmnode.dashboard.guard import Guard
from swarmnode.dashboard.node_view import node_detail, summary
from swarmnode.dashboard.prometheus import exposition
from swarmnode.dashboard.sources.folder import Folder, Json, Reading
from swarmnode.dashboard.sources.source import NotFound
from swarmnode.dashboard.swarm_view import leaderboard, rollouts, swarm
from swarmnode.errors import SwarmnodeError

API_FORMAT = 1
_STATIC = Path(__file__).with_name("static")

View = Callable[[Reading, str | None], Json]  # the second argument is the `node` parameter
_VIEWS: dict[str, View] = {
    "summary": summary,
    "node": node_detail,
    "swarm": swarm,
    "rollouts": rollouts,
    "leaderboard": leaderboard,
    "arms": arms,
}


def make_app(path: Path, host: str = "127.0.0.1", allowed_hosts: Iterable[str] = ()) -> ASGIApp:
    folder = Folder(path)
    # Windows' registry may call scripts plain text, which browsers will not run.
    mimetypes.add_type("text/javascript", ".js")

    def read(request: Request) -> AbstractContextManager[Reading]:
        return folder.reading(request.query_params.get("run"), request.query_params.get("partial") == "1")

    def api(view: View, request: Request) -> Response:
        with read(request) as reading:
            answer = view(reading, request.query_params.get("node"))
            return _json({"run": reading.run, "progress": reading.progress, **answer})

    def metrics(request: Request) -> Response:
        with read(request) as reading:
            text = exposition(summary(reading, request.query_params.get("node")))
            return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    routes = [
        Route("/", lambda _: FileResponse(_STATIC / "index.html")),
        Route("/healthz", lambda _: _json({"ok": True})),
        Route("/metrics", metrics),
        *(Route(f"/api/{name}", partial(api, view)) for name, view in _VIEWS.items()),
        Mount("/static", StaticFiles(directory=_STATIC)),
    ]
    failures = dict.fromkeys((SwarmnodeError, OSError, ValidationError), _failure)
    return Guard(Starlette(routes=routes, exception_handlers=failures), host, allowed_hosts)


def _json(fields: Json, code: int = 200) -> Response:
    body = to_json({"format": API_FORMAT, **fields}, inf_nan_mode="null")
    return Response(body, code, media_type="application/json")


def _failure(_request: Request, error: Exception) -> Response:
    if isinstance(error, SwarmnodeError):
        return _json({"error": str(error)}, 404 if isinstance(error, NotFound) else 503)
    cause = error.strerror if isinstance(error, OSError) else "one of its records is damaged"
    return _json({"error": f"Cannot read the folder: {cause}."}, 503)
