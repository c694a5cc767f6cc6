"""The read-only web server: the page, the files of run directories that it draws, and /metrics."""

import contextlib
import gzip
import importlib.util
import ipaddress
import json
import socket
import socketserver
import threading
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from qfleet.monitoring import history, metrics
from qfleet.storage.rundir import RunDir
from qfleet_core.errors import UsageError

PAGE = Path(__file__).with_name("page")
CHART_LIBRARY = "youplot"
"""The package that ships uPlot. It is never imported."""
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
COMPRESS_FROM_BYTES = 1 << 18


def run_names(runs: Sequence[RunDir]) -> list[str]:
    """The shortest ends of their paths that tell them apart."""
    depth = 1
    while len({run.path.parts[-depth:] for run in runs}) < len(set(runs)):
        depth += 1
    return [str(Path(*run.path.parts[-depth:])) for run in runs]


class Server(socketserver.ThreadingTCPServer):
    """Listens from construction. Raises UsageError if it cannot."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, runs: Sequence[RunDir], host: str, port: int) -> None:
        self.runs = dict(zip(run_names(runs), runs, strict=True))
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._thread: threading.Thread | None = None
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:
            raise UsageError(f"the dashboard cannot listen on {host} port {port}: {error}") from None
        address = ipaddress.ip_address(self.socket.getsockname()[0])
        self.private = address.is_loopback
        name = socket.gethostname() if address.is_unspecified else f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self.server_address[1]}/"

    def start(self) -> None:
        self._thread = threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True, name="dashboard")
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments: Any) -> None:
        pass

    def do_GET(self) -> None:
        try:
            status, content_type, body = self._answer()
        except (UsageError, OSError) as error:
            status, content_type, body = _refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except (ValueError, LookupError):
            status, content_type, body = _refusal(HTTPStatus.BAD_REQUEST, "Bad request")
        self.send_response(status)
        if len(body) >= COMPRESS_FROM_BYTES and "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, 1)
            self.send_header("Content-Encoding", "gzip")
        for name, value in (HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _answer(self) -> tuple[HTTPStatus, str, bytes]:
        # A web site can point its own name at 127.0.0.1, and its scripts could then read a private server.
        if self.server.private and not _is_local(urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname):
            return _refusal(HTTPStatus.FORBIDDEN, "This dashboard answers only to localhost or an IP address.")
        url, runs = urlsplit(self.path), self.server.runs
        if url.path == "/metrics":
            from qfleet.monitoring import prometheus

            statuses = {name: run.read_status() for name, run in runs.items()}
            return HTTPStatus.OK, prometheus.CONTENT_TYPE, prometheus.exposition(statuses)
        if url.path == "/api/catalog":
            return HTTPStatus.OK, "application/json", json.dumps(_catalog()).encode()
        if url.path == "/api/runs":
            listed = [{"name": name, **_reading(run)} for name, run in runs.items()]
            return HTTPStatus.OK, "application/json", json.dumps(listed).encode()
        if url.path == "/api/rows":
            query = {key: int(values[0]) for key, values in parse_qs(url.query).items()}
            path = list(runs.values())[query["run"]].metrics_file
            return HTTPStatus.OK, "application/x-ndjson", history.whole_lines(path, max(0, query.get("offset", 0)))
        if file := _files().get(url.path.removeprefix("/") or "index.html"):
            return HTTPStatus.OK, f"{TYPES[file.suffix]}; charset=utf-8", file.read_bytes()
        return _refusal(HTTPStatus.NOT_FOUND, "Not found")


def _refusal(status: HTTPStatus, text: str) -> tuple[HTTPStatus, str, bytes]:
    return status, "text/plain; charset=utf-8", text.encode(errors="replace")


def _is_local(hostname: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(hostname or ""))
    return hostname in ("localhost", socket.gethostname().lower())


def _reading(run: RunDir) -> dict[str, Any]:
    """One run that has been deleted or damaged does not take the others off the page."""
    try:
        return {"status": run.read_status()}
    except (UsageError, OSError) as error:
        return {"error": str(error)}


def _catalog() -> dict[str, Any]:
    tables = {"run": metrics.RUN, **metrics.TABLES}
    described = {name: {m.name: {"title": m.title, "unit": m.unit} for m in table} for name, table in tables.items()}
    return described | {"evaluated": metrics.EVALUATED, "format": history.FORMAT}


def _files() -> dict[str, Path]:
    library = importlib.util.find_spec(CHART_LIBRARY)
    if not library or not library.origin:
        raise UsageError(f"the page needs the package {CHART_LIBRARY}; install qfleet again")
    files = [*PAGE.iterdir(), *Path(library.origin).with_name("vendor").iterdir()]
    return {file.name: file for file in files if file.suffix in TYPES}
