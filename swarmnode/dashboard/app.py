"""The routes. Once released, a route or key may be added, but none changes or goes."""

import mimetypes
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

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
from swarmnode.dashboard.folder import Folder, Reading
from swarmnode.dashboard.guard import Guard
from swarmnode.dashboard.node_view import node_detail, summary
from swarmnode.dashboard.prometheus import exposition
from swarmnode.dashboard.source import NotFound
from swarmnode.dashboard.swarm_view import leaderboard, rollouts, swarm
from swarmnode.errors import SwarmnodeError

API_FORMAT = 1
_STATIC = Path(__file__).with_name("static")

View = Callable[[Reading, str | None], dict[str, Any]]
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

    def answer(view: View, request: Request) -> dict[str, Any]:
        asked = request.query_params
        with folder.reading(asked.get("run"), asked.get("partial") == "1") as reading:
            return {"run": reading.run, "progress": reading.progress} | view(reading, asked.get("node"))

    def api(name: str, view: View) -> Route:
        return Route(f"/api/{name}", lambda request: _json(answer(view, request)))

    def metrics(request: Request) -> Response:
        return Response(exposition(answer(summary, request)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    routes = [
        Route("/", lambda _: FileResponse(_STATIC / "index.html")),
        Route("/healthz", lambda _: _json({"ok": True})),
        Route("/metrics", metrics),
        *(api(name, view) for name, view in _VIEWS.items()),
        Mount("/static", StaticFiles(directory=_STATIC)),
    ]
    failures = dict.fromkeys((SwarmnodeError, OSError, ValidationError), _failure)
    return Guard(Starlette(routes=routes, exception_handlers=failures), host, allowed_hosts)


def _json(fields: dict[str, Any], code: int = 200) -> Response:
    body = to_json({"format": API_FORMAT} | fields, inf_nan_mode="null")
    return Response(body, code, media_type="application/json")


def _failure(_request: Request, error: Exception) -> Response:
    if isinstance(error, SwarmnodeError):
        return _json({"error": str(error)}, 404 if isinstance(error, NotFound) else 503)
    cause = error.strerror if isinstance(error, OSError) else "one of its records is damaged"
    return _json({"error": f"Cannot read the folder: {cause}."}, 503)
