"""Runs inside an image: starts its server and calls it over loopback, as the platform's own helper does."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

ADDRESS = "http://127.0.0.1:4743"
RESULT = Path("/output/mitotic-figures.json")


def status(path: str, body: bytes | None = None) -> int | None:
    with suppress(URLError), build_opener(ProxyHandler({})).open(ADDRESS + path, body, timeout=60) as response:
        return response.status
    return None


server = subprocess.Popen([sys.executable, "/opt/app/process.py"], env=os.environ | {"METAPHASE_API": "invoke"})
try:
    if not any(time.sleep(0.2) or status("/health") == 200 for _ in range(150)):
        sys.exit("/health never answered 200")
    for _ in range(3):
        RESULT.unlink(missing_ok=True)
        if status("/invoke", b"") != 201 or not RESULT.is_file():
            sys.exit("/invoke gave no result")
finally:
    server.terminate()
    server.wait(5)
