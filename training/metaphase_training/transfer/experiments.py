"""The nuclei paper's experiments: three kinds of supervision against the number of target labels."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from metaphase.bundles.bundle import weights_path
from metaphase.bundles.torch_engine import TorchEngine
from metaphase.files import write_text
from metaphase_training.context import Run
from metaphase_training.data.sets import Splits, require_points
from metaphase_training.nuclei.material import Labelled, LabelledSplits, joined, of_stain
from metaphase_training.nuclei.thresholds import score_f1, tune_thresholds
from metaphase_training.nuclei.unet import train_unet
from metaphase_training.schema.nuclei import StainRecipe
from metaphase_training.schema.transfer import ExperimentsRecipe
from metaphase_training.transfer.domains import Studio, check_domains, find_domains
from metaphase_training.transfer.findings import Trial, write_findings

log = logging.getLogger(__name__)

_TRIAL_FILE = "f1.json"


def check_experiments(recipe: ExperimentsRecipe, splits: Splits, data: Path) -> None:
    domains = find_domains(recipe, splits)
    check_domains(domains, data, needs_target_labels=True)
    require_points(of_stain(splits.test, domains.target), "nucleus", f"{data}: the test split's {domains.target}")


def run_experiments(recipe: ExperimentsRecipe, splits: Splits, run: Run) -> None:
    """Every run shares one CycleGAN, and has its own seed for the UNet and for which labels it gets."""
    domains = find_domains(recipe, splits)
    studio = Studio(recipe, domains, run)
    real, formula = studio.labelled(domains.target), studio.by_formula()
    members, _ = studio.by_ensemble(formula)
    tests = of_stain(splits.fully_labelled().test, domains.target)
    scored = {
        folder: studio.real([example for example in tests if example.source.folder == folder], domains.target)
        for folder in dict.fromkeys(example.source.folder for example in tests)
    }

    def f1(name: str, number: int, parts: list[LabelledSplits]) -> dict[str, float]:
        own = replace(run, out=run.out / "trials" / f"{name}-{number}", seed=run.seed + number)
        return _train_and_score(joined(parts), {"val": real.val, **scored}, domains.unet, own)

    best = max(members, key=lambda epoch: f1(f"inter-epoch{epoch}-0", 0, [members[epoch]])["val"])
    synthetic = {"ensemble": joined(list(members.values()), deal_val=True), f"epoch{best}": members[best]}
    trials = []
    for number in range(recipe.runs):
        for images, part in (synthetic | {"formula": formula}).items():
            trials.append(Trial("inter", images, 0, number, f1(f"inter-{images}-0", number, [part])))
        for count in recipe.label_counts:
            few = LabelledSplits(_with_labels(real.train, count, run.seed + number), real.val)
            trials.append(Trial("intra", "", count, number, f1(f"intra-{count}", number, [few])))
            for images, part in synthetic.items():
                trials.append(Trial("cross", images, count, number, f1(f"cross-{images}-{count}", number, [few, part])))
    write_findings([replace(t, images="single") if t.images == f"epoch{best}" else t for t in trials], run.out)


def _train_and_score(
    images: LabelledSplits, scored: dict[str, list[Labelled]], recipe: StainRecipe, run: Run
) -> dict[str, float]:
    """In float32. Only the figures are kept."""
    if not (run.out / _TRIAL_FILE).exists():
        log.info("Trial %s", run.out.name)
        train_unet(images.train, images.val, recipe, run)
        unet = TorchEngine(run.device.type).load(run.out, recipe.stage)
        stage, _ = tune_thresholds(images.val, unet, recipe)
        figures = {name: round(score_f1(members, unet, stage), 4) for name, members in scored.items()}
        run.wait_for_all()
        write_text(run.out / _TRIAL_FILE, json.dumps(figures))
        shutil.rmtree(run.checkpoints, ignore_errors=True)
        weights_path(run.out, recipe.stage).unlink(missing_ok=True)
    return json.loads((run.out / _TRIAL_FILE).read_bytes())


def _with_labels(images: Sequence[Labelled], count: int, seed: int) -> list[Labelled]:
    """Whole images, in a random order, until they hold `count` nuclei or run out."""
    shuffled = [images[index] for index in np.random.default_rng(seed).permutation(len(images)).tolist()]
    return shuffled[: np.searchsorted(np.cumsum([len(image.centres_um) for image in shuffled]), count) + 1]
