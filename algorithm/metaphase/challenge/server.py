"""The platform's `invoke` API: one loaded model, and a job for each call."""

import socket
import threading
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


def serve(job: Callable[[], list[str]], port: int) -> None:
    """Listen on loopback, where the platform calls, until SIGTERM. `job` returns its failures."""
    one_at_a_time = threading.Lock()

    def invoke(_: Request) -> Response:
        with one_at_a_time:
            failures = job()
        return JSONResponse({"errors": failures}, 500) if failures else Response(status_code=201)

    app = Starlette(routes=[Route("/health", lambda _: Response()), Route("/invoke", invoke, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", timeout_graceful_shutdown=4))
    server.run([socket.create_server(("127.0.0.1", port))])
