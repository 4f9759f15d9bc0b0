"""The `metaphase` command."""

import json
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from metaphase.bundles.runners import Device
from metaphase.cohort.command import analyse
from metaphase.cohort.jobs import Analysis
from metaphase.console import aligned, command_line
from metaphase.errors import MetaphaseError
from metaphase.mitosis.hotspot import DEFAULT_AREA_MM2
from metaphase.nuclei.detector import StainChoice
from metaphase.progress import progress_on_terminal
from metaphase.result import DETECTIONS_FILE
from metaphase.version import VERSION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
data_app = typer.Typer(no_args_is_help=True, help="Work with labelled images.")
app.add_typer(data_app, name="data")

Inputs = Annotated[list[Path], typer.Argument(help="Images, folders, or tables like images.csv.", readable=False)]
Out = Annotated[Path, typer.Option(help="The folder to write to.", file_okay=False)]
Mpp = Annotated[float | None, typer.Option(help="µm per pixel; overrides what files and tables say.")]
Split = Annotated[str | None, typer.Option(help="Use only the table rows of this split.")]
Model = Annotated[str, typer.Option(help="A shipped model's name, or a bundle's folder.")]
DeviceOption = Annotated[Device, typer.Option(help="auto uses CUDA where torch and a GPU are present.")]
RegionOption = Annotated[
    Path | None, typer.Option(help="Outlines from QuPath or ASAP to work within, or a folder of them by stem.")
]
Scheduler = Annotated[str | None, typer.Option(help="The address of a dask.distributed scheduler to run on.")]
Images = Annotated[Path | None, typer.Option(help="The images' folder, if they are not with the annotations.")]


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
    hotspot_area: Annotated[float, typer.Option(help="In mm²; veterinary counts use 2.37.")] = DEFAULT_AREA_MM2,
    nottingham: Annotated[bool, typer.Option("--nottingham", help="Add the Nottingham mitotic score.")] = False,
    per_nuclei: Annotated[bool, typer.Option("--per-nuclei", help="Add mitoses per 1,000 nuclei.")] = False,
    region: RegionOption = None,
    scheduler: Scheduler = None,
) -> None:
    """Find mitotic figures in H&E images. Each image gets OUT/<stem>/."""
    options = ("hotspot_area", hotspot_area), ("nottingham", nottingham), ("per_nuclei", per_nuclei)
    raise typer.Exit(analyse(inputs, out, mpp, split, region, scheduler, Analysis("mitosis", model, device, options)))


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
    region: RegionOption = None,
    scheduler: Scheduler = None,
) -> None:
    """Find nuclei in H&E or fluorescence images. Each image gets OUT/<stem>/."""
    options = ("stain", stain), ("channel", channel)
    raise typer.Exit(analyse(inputs, out, mpp, split, region, scheduler, Analysis("nuclei", model, device, options)))


@app.command()
def evaluate(
    predictions: Annotated[Path, typer.Argument(help="The --out folder of a run, or the container's output.")],
    truth: Annotated[Path, typer.Argument(help="A folder of annotations, or one annotation file.")],
    split: Split = None,
    year: Annotated[
        Literal["2021", "2022", "2025"], typer.Option(help="Container output: whose rules to use.")
    ] = "2025",
    images: Images = None,
    mpp: Annotated[float | None, typer.Option(help="Container output: µm per pixel, without the images.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Score a run against labelled points: precision, recall, F1 and AP, pooled and per domain."""
    from metaphase.evaluation.midog import evaluate_submission
    from metaphase.evaluation.scoring import evaluate_run
    from metaphase.evaluation.table import figures_table

    if truth.suffix.lower() == ".json" and not any(predictions.glob(f"*/{DETECTIONS_FILE}")):
        if split:
            raise MetaphaseError("--split goes with the results of a command, not with the container's output")
        figures = evaluate_submission(predictions, truth, int(year), images or truth.parent, mpp)
    elif mpp:
        raise MetaphaseError("--mpp goes with the container's output; other results state their pixel size")
    else:
        figures = evaluate_run(predictions, truth, split, images)
    print(json.dumps(figures, indent=2) if as_json else figures_table(figures))


@data_app.command()
def check(
    data: Annotated[Path, typer.Argument(help="A folder of images and annotations, or one annotation file.")],
    images: Images = None,
    mpp: Mpp = None,
    sheet: Annotated[Path, typer.Option(help="Where to draw the contact sheet.")] = Path("contact-sheet.png"),
) -> None:
    """Count a set's labels, list what is wrong with it, and draw some of them."""
    from metaphase.annotations.check import count_rows, draw_examples, find_problems
    from metaphase.annotations.sets import open_set

    found = open_set(data, images)
    print(aligned(count_rows(found)), *(problems := find_problems(found, mpp)), sep="\n")
    print(
        f"Problems: {len(problems)}.", f"Contact sheet: {sheet}" if draw_examples(found, mpp, sheet) else "No points."
    )
    raise typer.Exit(bool(problems))


@app.command()
def train(
    data: Annotated[Path, typer.Option(help="A folder of images and annotations, or of the recipe's sets.")],
    out: Out,
    recipe: Annotated[str | None, typer.Argument(help="A shipped recipe's name, or a YAML file.")] = None,
    start: Annotated[str | None, typer.Option("--from", help="Fine-tune this shipped model or bundle.")] = None,
    unlabelled: Annotated[Path | None, typer.Option(help="A folder of further images without labels.")] = None,
    mpp: Annotated[float | None, typer.Option(help="µm per pixel of the images that no table gives one.")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Train a bundle from a recipe, or fine-tune one. Run the same command again to resume."""
    if not recipe and not start:
        raise MetaphaseError("give a RECIPE to train, or --from with a bundle to fine-tune")
    _training("train")(recipe or "fine-tune", data, out, device, start=start, unlabelled=unlabelled, mpp=mpp)


@app.command("import")
def import_(
    out: Out,
    detector: Annotated[Path | None, typer.Option(help="A detectron2 RetinaNet-R50-FPN, as .pth or .pkl.")] = None,
    config: Annotated[Path | None, typer.Option(help="Its config.yaml, if it is not the model zoo's.")] = None,
    generator: Annotated[Path | None, typer.Option(help="A CycleGAN's ResNet generator.")] = None,
    verifier: Annotated[Path | None, typer.Option(help="An efficientnet-pytorch classifier.")] = None,
    settings: Annotated[Path | None, typer.Option(help="A YAML file of how they were trained.")] = None,
) -> None:
    """Make a mitosis bundle from checkpoints. The shipped model fills in for what is not given."""
    _training("import")(out, detector, config, generator, verifier, settings)


def _training(name: str) -> Callable:
    from importlib.metadata import entry_points

    try:
        function = entry_points(group="metaphase.training")[name].load()
    except ModuleNotFoundError as error:
        raise MetaphaseError(f"this needs {error.name}: install metaphase with its `train` extra") from error
    log = logging.getLogger("metaphase_training")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
    return function


def main() -> None:
    with command_line(), progress_on_terminal():
        app()
