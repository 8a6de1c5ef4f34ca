"""The demo's stand-in for a partner's API, a chat webhook and a payment provider.

Usage: partner.py PORT FLIGHT_LOG_FOLDER
"""

import json
import sys
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# This counts the POST requests that have arrived with each idempotency key.
request_counts: Counter[str] = Counter()


class PartnerHandler(SimpleHTTPRequestHandler):
    """Serves flight logs from a folder, and accepts jobs, webhooks and payments."""

    def do_GET(self) -> None:
        """Serves a flight log. Partner SKY has an outage while the file sky/down exists."""
        if self.path.startswith("/sky/") and Path(self.directory, "sky/down").exists():
            self.send_json(503, {"error": "down"})
        else:
            super().do_GET()

    def do_POST(self) -> None:
        """Fails every payment, every job with no area, and the first request for any other job."""
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        key = self.headers["idempotency-key"]
        request_counts[key] += 1
        if self.path == "/payments":
            self.send_json(503, {"error": "down for maintenance"})
        elif self.path == "/jobs" and body.get("hectares", 0) <= 0:
            self.send_json(400, {"code": "E1042", "error": "a job needs an area"})
        elif self.path == "/jobs" and request_counts[key] == 1:
            self.send_json(429, {"error": "too many jobs"})
        else:
            self.send_json(201, {"id": len(request_counts)})

    def send_json(self, status: int, body: object) -> None:
        self.send_response(status)
        if status == 429:
            self.send_header("retry-after", "2")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    port = int(sys.argv[1])
    handler = partial(PartnerHandler, directory=sys.argv[2])
    ThreadingHTTPServer(("127.0.0.1", port), handler).serve_forever()
