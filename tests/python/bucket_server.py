"""A real S3 server on loopback, SeaweedFS, behind a proxy that delays, records and breaks requests.

`python tests/python/bucket_server.py` serves an empty bucket until Ctrl-C, and prints the variables that reach it.
"""

import contextlib
import hashlib
import hmac
import http.client
import itertools
import json
import os
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.etree import ElementTree

HOST = "127.0.0.1"
BUCKET = "test"
KEY, SECRET, REGION = "test-key-id", "test-secret-key", "us-east-1"


def find_weed():
    cached = Path.home() / ".cache/ecp-seaweedfs/bin/weed"
    return shutil.which("weed") or (str(cached) if cached.exists() else None)


def is_ambient(variable):
    """Whether an environment variable could lead a request to another server."""
    storage = ("ECP_ANONYMOUS", "ECP_INSTANCE_METADATA", "ECP_TIMEOUT", "ECP_RETRIES", "ECP_LEASE", "ECP_GRACE_PERIOD")
    return variable.startswith("AWS_") or variable.lower().endswith("_proxy") or variable in storage


def signature_headers(method, host, path, query=""):
    """Signature Version 4, with the body unsigned. `path` and `query` are in their canonical form."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": stamp}
    names, scope = ";".join(headers), f"{stamp[:8]}/{REGION}/s3/aws4_request"
    lines = [method, path, query, *(f"{name}:{value}" for name, value in headers.items()), "", names]
    digest = hashlib.sha256("\n".join([*lines, "UNSIGNED-PAYLOAD"]).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    proof = f"AWS4-HMAC-SHA256 Credential={KEY}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return headers | {"authorization": proof}


class Weed:
    """The server. Its own requests do not pass a proxy."""

    def __init__(self, program):
        self._folder = tempfile.TemporaryDirectory(prefix="weed-")
        folder = Path(self._folder.name)
        roles = [f"{role}.port{kind}" for role in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        with contextlib.ExitStack() as held:
            ports = {role: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for role in roles}
        identities = [
            {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]},
            {"name": "anonymous", "actions": ["Read"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        flags = ports | {"ip": HOST, "ip.bind": HOST, "s3.ip.bind": HOST, "dir": folder, "master.telemetry": "false"}
        flags |= {"s3": "true", "s3.config": folder / "s3.json", "s3.port.iceberg": 0}
        flags |= {"s3.localSocket": folder / "s3.sock", "filer.localSocket": folder / "filer.sock"}
        flags |= {"volume.max": 200, "volume.minFreeSpace": 0, "master.volumeSizeLimitMB": 2048}
        env = {name: value for name, value in os.environ.items() if not is_ambient(name)} | {"HOME": str(folder)}
        command = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]
        # The server ends when its input does, so that it does not outlive tests that are killed.
        command = ["sh", "-c", 'exec 3<&0; (read _ <&3; kill -9 $$) & exec "$@"', "sh", *command]
        with open(folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        self.port = ports["s3.port"]

    def await_writes(self):
        """The server takes about 20 seconds to start."""
        log, deadline = Path(self._folder.name) / "log", time.monotonic() + 180
        while True:
            with contextlib.suppress(OSError, http.client.HTTPException):
                self.request("PUT", "")
                # The first writes wait for volumes to be made.
                if all(self.request("PUT", "ready", b"x" * 9999)[0] == 200 for _ in range(8)):
                    self.request("DELETE", "ready")
                    return
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.3)

    def request(self, method, key, body=b"", **query):
        path = quote(f"/{BUCKET}/{key}" if key else f"/{BUCKET}")
        pairs = sorted((name.replace("_", "-"), quote(value, safe="")) for name, value in query.items())
        text = "&".join(map("=".join, pairs))
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=90)) as connection:
            headers = signature_headers(method, f"{HOST}:{self.port}", path, text)
            connection.request(method, f"{path}?{text}" if text else path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def stop(self):
        self._process.kill()
        self._process.stdin.close()
        self._process.wait()
        self._folder.cleanup()


@dataclass
class Request:
    method: str
    #: Relative to the test's own prefix.
    key: str
    query: dict
    #: By lower-case name. A fault may change them.
    headers: dict
    body: bytes
    #: By `time.monotonic`.
    began: float
    ended: float | None = None
    status: int | None = None
    #: The bytes of the reply's body.
    size: int = 0


class _Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        upstream = http.client.HTTPConnection(HOST, self.server.weed.port)
        with contextlib.closing(upstream), contextlib.suppress(OSError, http.client.HTTPException):
            while (line := self.rfile.readline().decode()) and self.relay(upstream, *line.split()[:2]):
                pass

    def relay(self, upstream, method, target):
        """Returns whether the connection stays open."""
        bucket, headers = self.server, {}
        while field := self.rfile.readline().decode().strip():
            name, value = field.split(":", 1)
            headers[name.lower()] = value.strip()
        length = int(headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            return False
        url = urlsplit(target)
        key = unquote(url.path).removeprefix(f"/{BUCKET}").removeprefix(f"/{bucket.prefix}/")
        request = Request(method, key, dict(parse_qsl(url.query, True)), headers, body, time.monotonic())
        bucket.requests.append(request)
        fault = bucket.fault(request) if bucket.fault else None
        time.sleep(bucket.delay)
        if fault == "drop":
            return False
        if isinstance(fault, int):
            status, fields, content = fault, [], b"<Error><Code>Injected</Code></Error>"
        else:
            upstream.request(method, target, body, request.headers)
            reply = upstream.getresponse()
            status, fields, content = reply.status, reply.getheaders(), reply.read()
        request.status, request.size, request.ended = status, len(content), time.monotonic()
        if method != "HEAD" or not fields:
            fields = [field for field in fields if field[0].lower() not in ("content-length", "transfer-encoding")]
            fields.append(("Content-Length", len(content)))
        head = "".join([f"HTTP/1.1 {status} -\r\n", *(f"{name}: {value}\r\n" for name, value in fields), "\r\n"])
        if fault != "lose":
            sent = b"" if method == "HEAD" else content[: len(content) // 2] if fault == "cut" else content
            self.wfile.write(head.encode() + sent)
        return fault not in ("cut", "lose") and all(field != ("Connection", "close") for field in fields)


class Bucket(socketserver.ThreadingTCPServer):
    """An empty prefix of the server's bucket, behind a proxy of its own. Keys are relative to that prefix.

    `fault` is called with each `Request` on that request's thread, and may block. It returns None to let it pass, a
    status to answer in the server's place, "drop" to hang up before the server sees it, "lose" to hang up after, or
    "cut" to send half of the reply's body.
    """

    daemon_threads, block_on_close, request_queue_size = True, False, 1024
    _numbers = itertools.count()

    def __init__(self, weed):
        super().__init__((HOST, 0), _Relay)
        self.weed, self.prefix = weed, f"t{next(self._numbers)}"
        self.requests, self.delay, self.fault = [], 0.0, None
        self.endpoint = f"http://{HOST}:{self.server_address[1]}"
        self.options = {"endpoint_url": self.endpoint, "access_key_id": KEY, "secret_access_key": SECRET}
        self.env = {f"AWS_{name.upper()}": value for name, value in self.options.items()} | {"AWS_REGION": REGION}
        self.env |= dict.fromkeys(["AWS_ENDPOINT_URL_STS", "AWS_EC2_METADATA_SERVICE_ENDPOINT"], self.endpoint)
        self.env |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, key):
        return f"s3://{BUCKET}/{self.prefix}/{key}"

    def http_url(self, key):
        """The same file, as a static server offers it."""
        return f"{self.endpoint}/{BUCKET}/{self.prefix}/{quote(key)}"

    def _ask(self, method, key, body=b"", **query):
        status, content = self.weed.request(method, key and f"{self.prefix}/{key}", body, **query)
        assert status < 300, (method, key, status, content)
        return content

    def put(self, key, content):
        self._ask("PUT", key, content)

    def get(self, key):
        return self._ask("GET", key)

    def delete(self, key):
        self._ask("DELETE", key)

    def upload(self, folder, key):
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                self.put(f"{key}/{path.relative_to(folder)}", path.read_bytes())

    def keys(self, start=""):
        return sorted(self.etags(start))

    def etags(self, start=""):
        found, page = {}, {}
        while True:
            listing = ElementTree.fromstring(
                self._ask("GET", "", list_type="2", prefix=f"{self.prefix}/{start}", **page)
            )
            for file in listing.iterfind("{*}Contents"):
                found[file.findtext("{*}Key").removeprefix(f"{self.prefix}/")] = file.findtext("{*}ETag")
            if not (token := listing.findtext("{*}NextContinuationToken")):
                return found
            page = {"continuation_token": token}

    def unfinished_uploads(self):
        listing = ElementTree.fromstring(self._ask("GET", "", uploads="", prefix=f"{self.prefix}/"))
        return [key.text for key in listing.iterfind(".//{*}Key")]


@contextlib.contextmanager
def serve():
    """A `Bucket` on a new server."""
    weed = Weed(find_weed())
    try:
        weed.await_writes()
        with Bucket(weed) as bucket:
            yield bucket
    finally:
        weed.stop()


if __name__ == "__main__":
    with serve() as served, contextlib.suppress(KeyboardInterrupt):
        print("export", *(f"{name}={value}" for name, value in served.env.items()), f"# {served.url('')}", flush=True)
        threading.Event().wait()
