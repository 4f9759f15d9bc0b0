"""What a mitosis bundle's model card says."""

from metaphase.bundles.description import MitosisDescription
from metaphase_training.card import markdown_table, model_card
from metaphase_training.data.sets import Splits
from metaphase_training.schema.mitosis import MitosisRecipe


def mitosis_card(description: MitosisDescription, recipe: MitosisRecipe, splits: Splits, figures: dict) -> str:
    propose, verify = description.propose, recipe.verify.stage
    purpose = (
        f"Finds mitotic figures in H&E images. RetinaNet proposes at {propose.mpp} µm/px"
        f"{', among the places that a pruned copy of it finds' if description.scout else ''}, and "
        f"EfficientNet-{verify.variant.upper()} verifies {verify.crop_um:g} µm crops at {verify.mpp} µm/px. "
        "The score is a weighted geometric mean of theirs, calibrated on val. "
        f"A figure is accepted from {description.threshold}."
    )
    sets, cases = [], []
    for name, found in figures["sets"].items():
        if found["centred"]:
            sets.append((name, found["figures"], "n/a", found["recall"], "n/a", "n/a"))
            continue
        sets.append((name, found["figures"], found["precision"], found["recall"], found["f1"], found["left_out"]["f1"]))
        cases += [
            (name, case, alone["threshold"], *alone["counts"], alone["f1"], alone["best_f1"])
            for case, alone in found["cases"].items()
        ]
    sections = [
        "Measured on the CPU path, with a hit within 7.5 µm. These sets chose the threshold, so the last column "
        "judges each case at the threshold that the other cases choose. Sets cut around figures show only recall. "
        "No figure was measured on MIDOG's hidden test set.",
        markdown_table(("set", "figures", "precision", "recall", "F1", "F1, each case left out"), sets),
        markdown_table(
            ("set", "case left out", "threshold", "found", "false", "missed", "F1", "at its own best"), cases
        ),
    ]
    if atypical := figures.get("atypical"):
        sections.append(
            f"On the {atypical['figures']} found figures that val marks as typical or atypical, `atypical` ≥ 0.5 has a "
            f"balanced accuracy of {atypical['balanced_accuracy']}; with each case left out of its calibration, "
            f"{atypical['left_out']}."
        )
    if distance := figures.get("scanner_distance"):
        sections.append(
            f"Normalisation takes the colour distance between two scans of one tissue from {distance['before']} to "
            f"{distance['after']} (ΔE between matching quantiles of L\\*, a\\* and b\\*; {distance['pairs']} pairs)."
        )
    pretrained = recipe.propose.pretrained, recipe.verify.pretrained
    return model_card(description.name, purpose, "mitosis", splits, pretrained, "\n\n".join(sections))
