"""What a folder of the user's holds, at every depth."""

from pathlib import Path

_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN", "@eaDir")


def files_below(folder: Path) -> list[Path]:
    """In order, and through links. A folder that cannot be read is listed itself, so that it is not missed."""
    found: list[Path] = []
    seen, tops = set(folder.resolve().parents), [folder]
    # Links go last, so that a folder reached both ways keeps its own name.
    for top in tops:
        for parent, folders, files in top.walk(on_error=lambda error: found.append(Path(error.filename))):
            if (real := parent.resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = filter(is_users, folders)
            for path in (parent / name for name in sorted(files) if is_users(name)):
                (tops if path.is_dir() else found).append(path)
    return sorted(found)


def is_users(name: str) -> bool:
    """Not a dot file, such as macOS's `._` companions, nor a drive's own folder."""
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS
