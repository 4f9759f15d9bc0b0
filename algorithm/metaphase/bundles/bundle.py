"""Finding and opening a bundle."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from metaphase.bundles.description import FORMAT_VERSION, Description, Stage
from metaphase.errors import BundleError, reported_as

SHIPPED = Path(__file__).parent.parent / "weights"
DESCRIPTION_FILE = "bundle.json"


@dataclass(frozen=True)
class Bundle[D: Description]:
    folder: Path
    description: D


def weights_path(folder: Path, stage: Stage) -> Path:
    return folder / f"{stage.name}.safetensors"


def graph_path(folder: Path, stage: Stage) -> Path:
    return folder / f"{stage.name}.onnx"


def find_bundle(model: str | os.PathLike[str]) -> Path:
    """`model` is a shipped bundle's name, or a bundle's folder. `./mitosis` means the folder."""
    shipped = sorted(path.parent.name for path in SHIPPED.glob(f"*/{DESCRIPTION_FILE}"))
    folder = SHIPPED / model if model in shipped else Path(model)
    if not (folder / DESCRIPTION_FILE).is_file():
        raise BundleError(
            f"{model}: not a folder with a {DESCRIPTION_FILE}, nor a shipped model ({', '.join(shipped)})"
        )
    return folder


def open_bundle[D: Description](model: str | os.PathLike[str], kind: type[D]) -> Bundle[D]:
    folder = find_bundle(model)
    path = folder / DESCRIPTION_FILE
    with reported_as(BundleError, str(path)):
        content = json.loads(path.read_bytes())
        if content.get("format_version", 0) > FORMAT_VERSION:
            raise ValueError(f"format version {content['format_version']} needs a newer metaphase")
        if (task := kind.model_fields["task"].default) != content.get("task"):
            raise ValueError(f"this bundle is for {content.get('task')}, not for {task}")
        return Bundle(folder, kind.model_validate(content))
