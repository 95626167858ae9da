"""A model hub on the loopback address, which can be told to misbehave."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions = {}
        self.token = None
        self.bytes_allowed = None
        self.honours_ranges = True
        self.downloads = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, folder, revision="main"):
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        commit = hashlib.sha1(revision.encode()).hexdigest()
        self.revisions[revision] = self.revisions[commit] = (commit, files)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", length=None):
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401)
        _, _, rest = self.path.split("?")[0].partition("/owner/model/")
        action, revision, name = (rest + "//").split("/")[:3]
        if revision not in hub.revisions:
            return self.answer(404)
        commit, files = hub.revisions[revision]
        if action == "resolve":
            return self.send_file(name, files[name])
        listing = [
            {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for path, data in files.items()
        ]
        return self.answer(
            200, json.dumps(listing if action == "tree" else {"sha": commit}).encode()
        )

    def send_file(self, name, data):
        hub = self.server
        asked = self.headers.get("Range", "bytes=0-")
        start = int(asked[6:-1]) if hub.honours_ranges else 0
        hub.downloads.append((name, start))
        self.answer(206 if start else 200, data[start : hub.bytes_allowed], len(data) - start)
