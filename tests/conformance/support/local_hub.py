"""A model hub on the loopback address, which can be told to misbehave."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub.utils.sha import git_hash

PAGE_SIZE = 3


def is_in_lfs(name):
    return name.endswith((".safetensors", ".gguf"))


def hash_of(name, data):
    return hashlib.sha256(data).hexdigest() if is_in_lfs(name) else git_hash(data)


class LocalHub(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.revisions = {}
        self.token = None
        # It lists the files to anyone, but hides their hashes and contents.
        self.is_gated = False
        self.bytes_allowed = None
        self.honours_ranges = True
        # For "revision", "tree" or "resolve": the (status, headers) of the next answers.
        self.failures = {}
        # For a file's name: the functions that change its bytes in the next answers.
        self.damage = {}
        # Another hub, which downloads are redirected to.
        self.storage = None
        self.downloads = []
        self.tokens_seen = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, folder, revision="main"):
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        commit = hashlib.sha1(repr((revision, sorted(files.items()))).encode()).hexdigest()
        self.revisions[revision] = self.revisions[commit] = (commit, files)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        hub.tokens_seen.add(self.headers["Authorization"])
        url = urlsplit(self.path)
        _, _, rest = url.path.partition("/owner/model/")
        action, revision, name = map(unquote, (rest + "//").split("/")[:3])
        if hub.failures.get(action):
            status, headers = hub.failures[action].pop(0)
            return self.answer(status, b"<html>", headers)
        has_access = not hub.token or self.headers["Authorization"] == f"Bearer {hub.token}"
        if not has_access and not hub.is_gated:
            return self.answer(401)
        if revision not in hub.revisions:
            return self.answer(404)
        commit, files = hub.revisions[revision]
        if action == "revision":
            return self.answer(200, json.dumps({"id": "owner/model", "sha": commit}).encode())
        if action == "tree":
            return self.send_listing(files, url, has_access)
        if not has_access:
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        if hub.storage:
            return self.answer(302, headers={"Location": hub.storage.url + self.path})
        return self.send_file(commit, name, files[name])

    do_HEAD = do_GET

    def send_listing(self, files, url, has_access):
        listing = []
        for path, data in files.items():
            entry = {"type": "file", "path": path, "size": len(data), "oid": git_hash(data)}
            if is_in_lfs(path):
                oid = hash_of(path, data) if has_access else "*" * 64
                lfs = {"oid": oid, "size": len(data), "pointerSize": 130}
                entry |= {"oid": git_hash(oid.encode()), "lfs": lfs}
            listing.append(entry)
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + PAGE_SIZE
        link = {"Link": f'<{self.server.url}{url.path}?cursor={end}>; rel="next"'}
        self.answer(200, json.dumps(listing[start:end]).encode(), link if listing[end:] else {})

    def send_file(self, commit, name, data):
        hub = self.server
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hash_of(name, data)}"'}
        asked = self.headers.get("Range", "bytes=0-")
        start = int(asked[6:-1]) if hub.honours_ranges else 0
        if self.command == "GET":
            hub.downloads.append((name, start))
            if hub.damage.get(name):
                data = hub.damage[name].pop(0)(data)
        headers["Content-Length"] = len(data) - start
        self.answer(206 if start else 200, data[start : hub.bytes_allowed], headers)
