"""A transfer recipe, from images to a finished bundle for the target stain."""

from dataclasses import replace
from pathlib import Path

from metaphase.bundles.description import NucleiDescription, StainNormalisation
from metaphase_training.card import finish_bundle, model_card
from metaphase_training.context import Run
from metaphase_training.data.sets import Splits
from metaphase_training.nuclei.material import joined
from metaphase_training.nuclei.pipeline import figures_section, make_stage
from metaphase_training.schema.transfer import TransferRecipe
from metaphase_training.transfer.domains import Studio, check_domains, find_domains
from metaphase_training.transfer.self_training import model_labelled

_LEARNT_FROM = {
    "inter": "No label of that stain was used. Val is translated or model-labelled, so its figures do not "
    "show the accuracy on real images.",
    "cross": "It learnt from that stain's labels and from the other stain's, translated.",
    "intra": "It learnt from that stain's labels alone.",
}


def check_transfer(recipe: TransferRecipe, splits: Splits, data: Path) -> None:
    """Whatever would stop the run late stops it now."""
    check_domains(find_domains(recipe, splits), data, needs_target_labels=recipe.supervision != "inter")


def train_transfer(recipe: TransferRecipe, splits: Splits, run: Run) -> None:
    domains = find_domains(recipe, splits)
    studio, parts = Studio(recipe, domains, run), []
    verdicts: dict[str, str] = {}
    if recipe.supervision != "inter":
        parts.append(studio.labelled(domains.target))
    if recipe.supervision != "intra":
        members = {"formula": studio.by_formula()}
        if recipe.translate:
            members, verdicts = studio.by_ensemble(members["formula"])
        parts.append(joined(list(members.values()), deal_val=True))
    images = joined(parts)
    for number in range(recipe.self_training if recipe.supervision == "inter" else 0):
        teacher = replace(run, out=run.checkpoints / (f"teacher-{number + 1}" if number else "teacher"))
        images = joined([model_labelled(studio.targets(), images, domains.unet, teacher), *parts])
        run = replace(run, start=teacher.out)
    stage, figures = make_stage(images.train, images.val, domains.unet, run)

    normalise = None
    if recipe.normalise and domains.target == "he":
        normalise = StainNormalisation(mixture=recipe.normalise.mixture.stage, repair=recipe.normalise.repair.stage)
    purpose = (
        f"Finds the centres of nuclei in one stain ({domains.target}) with a UNet-ResNet18. "
        f"{_LEARNT_FROM[recipe.supervision]}"
    )
    used = splits if recipe.supervision != "inter" else splits.without_labels(domains.splits[domains.target].train)
    card = model_card(
        recipe.name, purpose, "nucleus", used, [domains.unet.pretrained], figures_section({domains.target: figures})
    )
    description = NucleiDescription(name=recipe.name, normalise=normalise, stages=(stage,))
    finish_bundle(run.out, description, {domains.target: figures, "members": verdicts}, card)
