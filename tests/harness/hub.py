"""As much of the Hugging Face Hub as its client needs to list and download a model."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub:
    def __init__(self):
        self.commits, self.branches, self.tokens, self.downloads = {}, {}, {}, []
        self.is_busy = lambda method, path: False

    def push(self, repository, folder, *, branch="main", token=None):
        files = {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit], self.tokens[repository] = files, token
        self.branches[repository, branch] = self.branches[repository, commit] = commit
        return commit

    def answer(self, method, path, authorization):
        if self.is_busy(method, path):
            return 429, {}, b""
        found = re.fullmatch(r"/api/models/([^/]+/[^/?]+)(?:/revision/([^/?]+))?()(?:\?.*)?", path)
        found = found or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if not found or found[1] not in self.tokens:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        repository, revision, file = found.groups()
        if not (commit := self.branches.get((repository, revision or "main"))):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if not file:
            siblings = [{"rfilename": name} for name in self.commits[commit]]
            return 200, {}, json.dumps({"id": repository, "sha": commit, "siblings": siblings}).encode()
        if self.tokens[repository] and authorization != f"Bearer {self.tokens[repository]}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if method == "GET":
            self.downloads.append(file)
        content = self.commits[commit][file]
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}, content


@contextlib.contextmanager
def serve_hub(host, port):
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = hub.answer(self.command, self.path, self.headers["Authorization"])
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        server.shutdown()
