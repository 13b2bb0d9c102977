"""An S3 bucket in memory, with latency. A real server would need hours to be given a million objects."""

import collections
import contextlib
import hashlib
import itertools
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from sortedcontainers import SortedDict

LATENCY = 0.05


class Bucket:
    def __init__(self):
        self.objects, self.endpoint, self.latency, self.requests = SortedDict(), "", 0.0, 0
        self.bytes_a_second, self.parts, self.lock = math.inf, collections.defaultdict(dict), threading.Lock()

    def etag(self, key):
        """Differs by key, so that one content can stand for many clips."""
        return f'"{hashlib.md5(f"{key} {len(self.objects[key])}".encode()).hexdigest()}"'

    def folders(self, prefix):
        """All in one page."""
        with self.lock:
            below = [key.removeprefix(prefix) for key in self.objects.irange(prefix, f"{prefix}\U0010ffff")]
        names = sorted({prefix + key.partition("/")[0] for key in below if "/" in key})
        items = "".join(
            f"<CommonPrefixes><Prefix>{escape(name)}/</Prefix></CommonPrefixes>" for name in names
        )
        return f"<ListBucketResult>{items}</ListBucketResult>".encode()

    def page(self, query):
        if "delimiter" in query:
            return self.folders(query.get("prefix", ""))
        prefix, after = (
            query.get("prefix", ""),
            query.get("continuation-token") or query.get("start-after", ""),
        )
        with self.lock:
            keys = self.objects.irange(max(prefix, f"{after}\0"), f"{prefix}\U0010ffff")
            keys = list(itertools.islice(keys, 1001))
            items = "".join(
                f"<Contents><Key>{escape(key)}</Key><Size>{len(self.objects[key])}</Size>"
                f"<ETag>{self.etag(key)}</ETag><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                for key in keys[:1000]
            )
        if keys[1000:]:
            items += (
                f"<IsTruncated>true</IsTruncated><NextContinuationToken>{keys[999]}</NextContinuationToken>"
            )
        return f"<ListBucketResult>{items}</ListBucketResult>".encode()

    def multipart(self, key, query, content):
        if "partNumber" in query:
            self.parts[key][int(query["partNumber"])] = content
        elif "uploadId" in query:
            self.objects[key] = b"".join(part for _, part in sorted(self.parts.pop(key).items()))
        return 200, {"ETag": '"0"'}, b"<Result><UploadId>0</UploadId></Result>"

    def answer(self, method, url, headers, content):
        """The status, the headers and the body."""
        with self.lock:
            self.requests += 1
        time.sleep(self.latency + len(content) / self.bytes_a_second)
        key = unquote(urlsplit(url).path).removeprefix("/").partition("/")[2]
        if not key:
            return 200, {}, self.page(dict(parse_qsl(urlsplit(url).query)))
        with self.lock:
            if "upload" in urlsplit(url).query:
                return self.multipart(key, dict(parse_qsl(urlsplit(url).query)), content)
            if method == "PUT" and headers["If-None-Match"] and key in self.objects:
                return 412, {}, b"<Error><Code>PreconditionFailed</Code></Error>"
            if method == "PUT":
                self.objects[key] = content
                return 200, {}, b""
            if key not in self.objects:
                return 404 if method != "DELETE" else 204, {}, b""
            if method == "DELETE":
                del self.objects[key]
                return 204, {}, b""
            body = self.objects[key]
            found = {"ETag": self.etag(key), "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if span := headers["Range"]:
            first, _, last = span.removeprefix("bytes=").partition("-")
            first, last = int(first), min(int(last or len(body)), len(body) - 1)
            return 206, found | {"Content-Range": f"bytes {first}-{last}/{len(body)}"}, body[first : last + 1]
        return 200, found, body


@contextlib.contextmanager
def serve_bucket():
    bucket = Bucket()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = bucket.answer(self.command, self.path, self.headers, content)
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond  # noqa: N815

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        bucket.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield bucket
        server.shutdown()
