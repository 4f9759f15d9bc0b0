"""Finding and opening a bundle."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from metaphase.bundles.description import FORMAT_VERSION, MitosisDescription, Stage
from metaphase.errors import BundleError, reported_as

SHIPPED = Path(__file__).parent.parent / "weights"
DESCRIPTION_FILE = "bundle.json"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    description: MitosisDescription


def weights_path(folder: Path, stage: Stage) -> Path:
    return folder / f"{stage.name}.safetensors"


def graph_path(folder: Path, stage: Stage) -> Path:
    return folder / f"{stage.name}.onnx"


def open_bundle(model: str | os.PathLike[str]) -> Bundle:
    """`model` is a shipped bundle's name, or a bundle's folder. `./mitosis` means the folder."""
    shipped = sorted(path.parent.name for path in SHIPPED.glob(f"*/{DESCRIPTION_FILE}"))
    folder = SHIPPED / model if model in shipped else Path(model)
    path = folder / DESCRIPTION_FILE
    if not path.is_file():
        raise BundleError(
            f"{model}: not a folder with a {DESCRIPTION_FILE}, nor a shipped model ({', '.join(shipped)})"
        )
    with reported_as(BundleError, str(path)):
        content = json.loads(path.read_bytes())
        if content.get("format_version", 0) > FORMAT_VERSION:
            raise ValueError(f"format version {content['format_version']} needs a newer metaphase")
        return Bundle(folder, MitosisDescription.model_validate(content))
