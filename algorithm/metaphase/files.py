"""Writing that leaves a whole file or none, and telling files apart."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

Text = str | Iterable[str]  # whole, or in pieces

_SAMPLED_BYTES = 2**16


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a place to write to; it becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        staged = Path(scratch, path.name)
        yield staged
        staged.replace(path)


def write_text(path: Path, text: Text) -> None:
    with staged_file(path) as staged:
        _write(staged, text)


def write_folder(folder: Path, texts: Mapping[str, Text]) -> None:
    """Write all of `texts`, by file name, into `folder`. Files of other names stay.

    The last file marks the folder as whole: while old files are being replaced, it is absent.
    """
    folder = folder.resolve()
    replacing = folder.is_dir()
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial-{hashlib.sha256(os.fsencode(folder.name)).hexdigest()[:12]}-"
    for killed in [*folder.parent.glob(f"{prefix}*"), *folder.glob(f"{prefix}*")]:
        shutil.rmtree(killed, ignore_errors=True)
    with TemporaryDirectory(dir=folder if replacing else folder.parent, prefix=prefix) as scratch:
        staged = Path(scratch, "files")
        staged.mkdir()
        for name, text in texts.items():
            _write(staged / name, text)
        if not replacing:
            staged.rename(folder)
            return
        (folder / list(texts)[-1]).unlink(missing_ok=True)
        for name in texts:
            (staged / name).replace(folder / name)


def _write(path: Path, text: Text) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines([text] if isinstance(text, str) else text)


def sampled_digest(path: Path) -> str:
    """A file's size, and a digest of its start, middle and end: reading a whole slide would take too long."""
    size, digest = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for start in (0, size // 2, max(0, size - _SAMPLED_BYTES)):
            file.seek(start)
            digest.update(file.read(_SAMPLED_BYTES))
    return f"{size} {digest.hexdigest()}"
