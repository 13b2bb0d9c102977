"""As much of the Hugging Face Hub as its client needs to list, download and upload a model."""

import base64
import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

_LARGE = (".safetensors", ".mp4")
"""The files that go through LFS."""


def _json(value, status=200):
    return status, {}, json.dumps(value).encode()


def _sibling(name, content):
    lfs = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest(), "pointerSize": 130}
    return {"rfilename": name, "size": len(content)} | ({"lfs": lfs} if name.endswith(_LARGE) else {})


class Hub:
    WRITE_TOKEN = "hf_write"

    def __init__(self, url):
        self.url = url
        self.commits, self.branches, self.tokens, self.downloads = {}, {}, {}, []
        self.private, self.blobs = set(), {}
        self.received = []
        """The body of every request."""
        self.is_busy = lambda method, path: False

    def push(self, repository, folder, *, branch="main", token=None):
        files = {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
        self.tokens[repository] = token
        return self.commit(repository, files, branch=branch)

    def commit(self, repository, files, *, branch="main"):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit] = files
        self.tokens.setdefault(repository, None)
        self.branches[repository, branch] = self.branches[repository, commit] = commit
        return commit

    def files(self, repository):
        return dict(self.commits[self.branches[repository, "main"]])

    def answer(self, method, path, authorization, body):
        self.received.append(body)
        if self.is_busy(method, path):
            return 429, {}, b""
        may_write = authorization == f"Bearer {self.WRITE_TOKEN}"
        if method == "PUT":  # As the Hub's store does, it takes a file without the token.
            self.blobs[hashlib.sha256(body).hexdigest()] = body
            return 200, {}, b""
        if method == "POST":
            return self._write(path, body) if may_write else _json({"error": "Invalid credentials"}, 401)
        found = re.fullmatch(r"/api/models/([^/]+/[^/?]+)(?:/revision/([^/?]+))?()(?:\?.*)?", path)
        found = found or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", unquote(path))
        if not found or found[1] not in self.tokens or (found[1] in self.private and not may_write):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        repository, revision, file = found.groups()
        if not (commit := self.branches.get((repository, revision or "main"))):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if not file:
            siblings = [_sibling(name, content) for name, content in self.commits[commit].items()]
            is_private = repository in self.private
            return _json({"id": repository, "sha": commit, "private": is_private, "siblings": siblings})
        if self.tokens[repository] and authorization != f"Bearer {self.tokens[repository]}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if method == "GET":
            self.downloads.append(file)
        content = self.commits[commit][file]
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}, content

    def _write(self, path, body):
        if found := re.fullmatch(r"/api/models/(.+)/commit/main", path):
            return self._take_commit(found[1], map(json.loads, body.splitlines()))
        request = json.loads(body)
        if path == "/api/repos/create":
            return self._create(f"{request['organization']}/{request['name']}", request.get("visibility"))
        if path == "/api/validate-yaml":
            return _json({})
        if path.endswith("/preupload/main"):
            paths = [file["path"] for file in request["files"]]
            modes = {path: "lfs" if path.endswith(_LARGE) else "regular" for path in paths}
            files = [
                {"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()
            ]
            return _json({"files": files})
        assert path.endswith("/info/lfs/objects/batch"), path
        upload = {"actions": {"upload": {"href": f"{self.url}/blobs"}}}
        return _json({"objects": [blob | upload for blob in request["objects"]]})

    def _create(self, repository, visibility):
        if repository in self.tokens:
            return _json({"error": "You already created this model repo"}, 409)
        if visibility == "private":
            self.private.add(repository)
        self.commit(repository, {".gitattributes": b""})
        return _json({"url": f"{self.url}/{repository}"})

    def _take_commit(self, repository, lines):
        files = self.files(repository)
        for line in lines:
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
            elif value.get("parentCommit") not in (None, self.branches[repository, "main"]):
                return _json({"error": "A commit has happened since"}, 412)
        commit = self.commit(repository, files)
        return _json({"commitOid": commit, "commitUrl": f"{self.url}/{repository}/commit/{commit}"})


@contextlib.contextmanager
def serve_hub(host, port):
    hub = Hub(f"http://{host}:{port}")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, headers, body = hub.answer(self.command, self.path, self.headers["Authorization"], sent)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_POST = do_PUT = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        server.shutdown()
