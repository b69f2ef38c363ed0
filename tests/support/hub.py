"""As much of the Hugging Face hub's upload interface as a push uses, on loopback."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def mock_hub(token, busy=False):
    received = {"files": {}}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(429 if busy else 404)
            self.send_header("RateLimit", '"api";r=0;t=0')
            self.end_headers()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, answer = 200, {}
            if busy:
                status = 429
            elif self.headers["Authorization"] != f"Bearer {token}":
                status = 401
            elif self.path == "/api/repos/create":
                received["repo"] = json.loads(body)
                answer = {"url": f"{url}/me/model"}
            elif "/preupload/" in self.path:
                files = json.loads(body)["files"]
                answer = {
                    "files": [
                        {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files
                    ]
                }
            elif self.path == "/api/models/me/model/commit/main":
                for entry in map(json.loads, body.splitlines()):
                    if entry["key"] == "file":
                        received["files"][entry["value"]["path"]] = base64.b64decode(
                            entry["value"]["content"]
                        )
                answer = {"commitUrl": f"{url}/me/model/commit/1", "commitOid": "1"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url, received
        finally:
            server.shutdown()
