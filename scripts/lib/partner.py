"""The demo's stand-in for a partner's API, a chat webhook and a payment provider.

Usage: partner.py PORT FOLDER_OF_LOGS
"""

import json
import sys
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

tries: Counter[str] = Counter()


class Partner(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/sky/") and Path(self.directory, "sky/down").exists():
            self.answer(503, {"error": "down"})
        else:
            super().do_GET()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        key = self.headers["idempotency-key"]
        tries[key] += 1
        if self.path == "/payments":
            self.answer(503, {"error": "down for maintenance"})
        elif self.path == "/jobs" and body.get("hectares", 0) <= 0:
            self.answer(400, {"code": "E1042", "error": "a job needs an area"})
        elif self.path == "/jobs" and tries[key] == 1:
            self.answer(429, {"error": "too many jobs"})
        else:
            self.answer(201, {"id": len(tries)})

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        if status == 429:
            self.send_header("retry-after", "2")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), partial(Partner, directory=sys.argv[2])).serve_forever()
