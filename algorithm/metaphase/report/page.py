"""Pages that are one file each, and may load nothing."""

import html
import json
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

_ASSETS = Path(__file__).parent / "assets"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
MARK = '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="metaphase">\n'


def page_start(title: str) -> str:
    return (
        f'{MARK}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escaped(title)}</title>\n<style>\n{_asset('page.css')}</style>\n"
    )


def report_text(summary: dict[str, Any], content: dict[str, Any]) -> Iterator[str]:
    name = PurePath(summary["source"]).name if summary["source"] else "image"
    yield page_start(f"{name} · metaphase")
    yield _asset("report.html")
    data = json.dumps({"name": name, "summary": summary, **content}, separators=(",", ":"))
    yield '<script id="data" type="application/json">' + data.replace("<", "\\u003c") + "</script>\n"
    scripts = ["common", "viewer", *(["decisions", "mitosis"] if summary["task"] == "mitosis" else ["nuclei"])]
    yield '<script type="module">\n' + "".join(_asset(f"{script}.js") for script in scripts) + "</script>\n"


def escaped(text: object) -> str:
    return html.escape(str(text))


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
