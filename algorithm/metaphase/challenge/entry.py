"""`process.py`'s options. The platform passes no arguments, so each can also come from the environment."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from metaphase.annotations.grand_challenge import OUTPUT_FILES
from metaphase.bundles.bundle import DESCRIPTION_FILE
from metaphase.challenge.job import process_folder
from metaphase.console import command_line
from metaphase.errors import BundleError
from metaphase.listing import files_below
from metaphase.mitosis.detector import MitosisDetector
from metaphase.nuclei.detector import NucleiDetector


def main() -> None:
    options = _parser().parse_args()
    with command_line():
        kind = MitosisDetector if options.task == "mitosis" else NucleiDetector
        detector = kind(_uploaded_bundle(options.model_folder) or options.task, report=False)
        print(
            f"{options.task} with the model {detector.bundle.description.name}, on {detector.engine.name}", flush=True
        )
        job = partial(process_folder, detector, options.input, options.output, options.points, options.output_name)
        if options.api == "exec":
            sys.exit(bool(job()))
        from metaphase.challenge.server import serve

        detector.wait_until_loaded()
        serve(job, options.port)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Run metaphase as a grand-challenge.org algorithm.",
        epilog="Each option has an environment variable: METAPHASE_TASK for --task, and so on.",
    )

    def option(name: str, default: str | None, kind: type = str, choices: Sequence[str] = (), about: str = "") -> None:
        def choice(text: str) -> str:  # argparse's own `choices` would not check a value from the environment
            if text.strip().lower() not in choices:
                raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
            return text.strip().lower()

        default = os.environ.get(f"METAPHASE_{name.upper().replace('-', '_')}") or default
        parser.add_argument(
            f"--{name}", default=default, type=choice if choices else kind, help=about or ", ".join(choices)
        )

    option("task", "mitosis", choices=list(OUTPUT_FILES))
    option("input", "/input", Path, about="the folder of images")
    option("output", "/output", Path, about="the folder for results")
    option("output-name", None, about="the result's file name, if its socket has another")
    option("model-folder", "/opt/ml/model", Path, about="a bundle here replaces the shipped one")
    option("points", "auto", choices=("auto", "accepted", "all"))
    option("api", "exec", choices=("exec", "invoke"))
    option("port", "4743", int, about="the invoke API's port")
    return parser


def _uploaded_bundle(folder: Path) -> Path | None:
    """The platform unpacks an archive there as it is, so the bundle may lie in a folder of its own."""
    contents = files_below(folder) if folder.exists() else []
    bundles = [path.parent for path in contents if path.name == DESCRIPTION_FILE]
    if contents and len(bundles) != 1:
        raise BundleError(f"{folder}: must hold one bundle, with its {DESCRIPTION_FILE}, but holds {len(bundles)}")
    return bundles[0] if bundles else None
