"""OpenAI-compatible servers on loopback, which answer as a test tells them to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    path: str
    authorization: str
    body: dict
    headers: dict


@contextmanager
def server(answer):
    """`answer(request's body)` gives (status, JSON or bytes), or None to hang until the server closes."""
    requests, lock, closing = [], threading.Lock(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            with lock:
                requests.append(Received(self.path, self.headers["Authorization"], body, dict(self.headers)))
                reply = answer(body)
            if reply is None:
                closing.wait()
                return
            status, content = reply
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "0.01")
                self.end_headers()
                self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}", requests
        finally:
            closing.set()
            listening.shutdown()


def scripted_server(*replies):
    """Gives each (status, body) in turn, and then the last for ever."""
    script = iter(replies)
    return server(lambda _: next(script, replies[-1]))


def says(*texts, finish="stop", usage=None, **message):
    choices = [{"message": {"content": text, **message}, "finish_reason": finish} for text in texts]
    counts = {"usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}} if usage else {}
    return 200, {"choices": choices, **counts}


def fails(status, message, **fields):
    return status, {"error": {"message": message, **fields}}
