"""Fetching ImageNet weights from a stand-in for the hub."""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from support import succeed


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.seen.add((self.path, "torch" in self.headers["User-Agent"]))
        self.send_response(200)
        for name, value in {"ETag": "1", "X-Repo-Commit": "a" * 40, "Content-Length": 7}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"weights")


def test_a_download_reports_nothing_even_if_the_hubs_client_was_imported_first(tmp_path):
    script = """
import huggingface_hub.constants
from metaphase_training.pretrained import fetch
print(fetch("some/model").read_text())
"""
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.seen = set()
        Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | settings
        printed = succeed("-c", script, program=[sys.executable], env=environment)
        hub.shutdown()
    assert (printed.strip(), hub.seen) == ("weights", {("/some/model/resolve/main/model.safetensors", False)})
