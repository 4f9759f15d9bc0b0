"""The `metaphase` command."""

import json
import logging
import sys
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer

from metaphase.bundles.runners import Device
from metaphase.cohort import list_jobs, run_jobs
from metaphase.console import command_line, complain
from metaphase.detector import Detector
from metaphase.errors import MetaphaseError
from metaphase.mitosis.detector import MitosisDetector
from metaphase.nuclei.detector import NucleiDetector, StainChoice
from metaphase.progress import progress_on_terminal
from metaphase.version import VERSION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Inputs = Annotated[list[Path], typer.Argument(help="Images, folders, or tables like images.csv.", readable=False)]
Out = Annotated[Path, typer.Option(help="The folder to write to.", file_okay=False)]
Mpp = Annotated[float | None, typer.Option(help="µm per pixel; overrides what files and tables say.")]
Split = Annotated[str | None, typer.Option(help="Use only the table rows of this split.")]
Model = Annotated[str, typer.Option(help="A shipped model's name, or a bundle's folder.")]
DeviceOption = Annotated[Device, typer.Option(help="auto uses CUDA where torch and a GPU are present.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Find mitotic figures and nuclei in histology images. For research use only."""


@app.command()
def mitosis(
    inputs: Inputs,
    out: Out,
    mpp: Mpp = None,
    split: Split = None,
    model: Model = "mitosis",
    device: DeviceOption = "auto",
) -> None:
    """Find mitotic figures in H&E images. Each image gets OUT/<stem>/."""
    _detect(inputs, out, mpp, split, lambda: MitosisDetector(model, device))


@app.command()
def nuclei(
    inputs: Inputs,
    out: Out,
    mpp: Mpp = None,
    split: Split = None,
    model: Model = "nuclei",
    device: DeviceOption = "auto",
    stain: Annotated[StainChoice, typer.Option(help="auto tells from the image.", case_sensitive=False)] = "auto",
    channel: Annotated[str | None, typer.Option(help="The nuclear channel: its name, or its index from 0.")] = None,
) -> None:
    """Find nuclei in H&E or fluorescence images. Each image gets OUT/<stem>/."""
    _detect(inputs, out, mpp, split, lambda: NucleiDetector(model, device, stain=stain, channel=channel))


@app.command()
def evaluate(
    predictions: Annotated[Path, typer.Argument(help="The --out folder of a run, or the container's output.")],
    truth: Annotated[Path, typer.Argument(help="A set's folder, its images.csv or points.csv, or MIDOG's JSON.")],
    split: Split = None,
    year: Annotated[Literal["2021", "2022", "2025"], typer.Option(help="MIDOG JSON: whose rules to use.")] = "2025",
    images: Annotated[Path | None, typer.Option(help="MIDOG JSON: the images' folder, if not the JSON's.")] = None,
    mpp: Annotated[float | None, typer.Option(help="MIDOG JSON: µm per pixel, if the images are not at hand.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Score a run against labelled points: precision, recall, F1 and AP, pooled and per domain."""
    from metaphase.evaluation.midog import evaluate_submission
    from metaphase.evaluation.scoring import evaluate_run
    from metaphase.evaluation.table import figures_table

    is_midog = truth.suffix.lower() == ".json"
    if split if is_midog else images or mpp:
        raise MetaphaseError("--split goes with a table as TRUTH; --images and --mpp go with MIDOG's JSON")
    if is_midog:
        figures = evaluate_submission(predictions, truth, int(year), images or truth.parent, mpp)
    else:
        figures = evaluate_run(predictions, truth, split)
    print(json.dumps(figures, indent=2) if as_json else figures_table(figures))


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe's name, or a YAML file.")],
    data: Annotated[Path, typer.Option(help="The folder with the recipe's sets, or one set.")],
    out: Out,
    device: DeviceOption = "auto",
) -> None:
    """Train a bundle. Run the same command again to resume."""
    from importlib.metadata import entry_points

    try:
        run = entry_points(group="metaphase.training")["train"].load()
    except ModuleNotFoundError as error:
        raise MetaphaseError(f"training needs {error.name}: install metaphase with its `train` extra") from error
    log = logging.getLogger("metaphase_training")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
    run(recipe, data, out, device)


def _detect(inputs: list[Path], out: Path, mpp: float | None, split: str | None, load: Callable[[], Detector]) -> None:
    jobs, errors = list_jobs(inputs, mpp, split)
    failed = False
    for outcome in chain(errors, run_jobs(jobs, out, load) if jobs else ()):
        if isinstance(outcome, MetaphaseError):
            complain(str(outcome))
            failed = True
        else:
            job, result, folder = outcome
            print(f"{job.path}: {result.count} found in {result.tissue_area_mm2:.3g} mm² of tissue -> {folder}")
    raise typer.Exit(failed)


def main() -> None:
    with command_line(), progress_on_terminal():
        app()
