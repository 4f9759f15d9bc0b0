"""`metaphase evaluate`'s figures as plain text."""

from metaphase.console import aligned

_TITLES = {"precision": "precision", "recall": "recall", "f1": "F1", "ap": "AP", "froc": "FROC"}
_COUNTS = {
    "images": "images",
    "cases": "cases",
    "true_positives": "TP",
    "false_positives": "FP",
    "false_negatives": "FN",
}


def figures_table(figures: dict) -> str:
    ratios = [name for name in _TITLES if name in figures["pooled"]]
    rows = [["", *_COUNTS.values(), *(_TITLES[name] for name in ratios)]]
    for title, found in [("pooled", figures["pooled"]), *figures["domains"].items()]:
        rows.append([title, *(str(found[name]) for name in _COUNTS), *(_ratio(found, name) for name in ratios)])
    notes = ["In brackets: 95% interval from resampling cases; a single case has none."]
    if "year" in figures:
        notes.append(
            f"By the rules of MIDOG {figures['year']}. Labelled images without a result: {figures['not_run']}."
        )
    return "\n".join([aligned(rows), "", *notes])


def _ratio(found: dict, name: str) -> str:
    interval = " [{:.2f}, {:.2f}]".format(*found["intervals"][name]) if name in (found["intervals"] or ()) else ""
    return f"{found[name]:.3f}{interval}"
