"""The experiments' tables, paired t-tests and plots, after the paper's figures 4 and 5."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import ttest_rel

from metaphase.files import staged_file, write_text
from metaphase_training.card import markdown_table

Arm = tuple[str, str]  # supervision, and the synthetic images

_INTRA, _INTER, _CROSS = ("intra", ""), ("inter", "ensemble"), ("cross", "ensemble")
COMPARISONS: dict[str, tuple[Arm, Arm]] = {
    "inter against intra": (_INTER, _INTRA),
    "cross against intra": (_CROSS, _INTRA),
    "cross against inter": (_CROSS, _INTER),
    "ensemble against best single": (_CROSS, ("cross", "single")),
    "ensemble against formula": (_INTER, ("inter", "formula")),
}


@dataclass(frozen=True)
class Trial:
    supervision: str
    images: str  # ensemble, single, formula, or empty for none
    labels: int  # of the target stain
    run: int
    f1: dict[str, float]  # on val, and on each test set

    @property
    def test_f1(self) -> float:
        return float(np.mean([f1 for name, f1 in self.f1.items() if name != "val"]))


def write_findings(trials: Sequence[Trial], out: Path) -> None:
    counts = sorted({trial.labels for trial in trials})
    compared = {name: _compare(trials, *arms, counts) for name, arms in COMPARISONS.items()}
    for name, figure in {"figure-4.png": _accuracy_plot(trials, counts), "figure-5.png": _gain_plot(compared)}.items():
        with staged_file(out / name) as path:
            figure.savefig(path, dpi=130)

    sets, rows = list(trials[0].f1), []
    for key in sorted({(trial.supervision, trial.images, trial.labels) for trial in trials}):
        runs = np.array([[*t.f1.values(), t.test_f1] for t in trials if (t.supervision, t.images, t.labels) == key])
        rows.append([*key, *(f"{scores.mean():.3f} ± {scores.std(ddof=1):.3f}" for scores in runs.T)])
    gains = [(name, count, f"{gain:+.1%}", p) for name, found in compared.items() for count, gain, p in found]
    sections = [
        "# Transfer experiments\n\nF1, as the mean and deviation over runs.",
        markdown_table(("supervision", "synthetic images", "target labels", *sets, "mean of the test sets"), rows),
        "Relative gain in the mean F1 of the test sets, with p from a two-sided t-test that pairs the runs.",
        markdown_table(("comparison", "target labels", "gain", "p"), gains),
    ]
    raw = json.dumps(list(map(asdict, trials)), indent=1)
    write_text(out / "trials.json", raw + "\n")
    write_text(out / "FINDINGS.md", "\n\n".join(sections) + "\n")


def _runs(trials: Sequence[Trial], arm: Arm, count: int) -> np.ndarray:
    """Inter-domain supervision takes no target labels, and cross-domain without them is inter-domain."""
    supervision, images = arm
    if supervision == "inter" or (supervision == "cross" and not count):
        supervision, count = "inter", 0
    return np.array([t.test_f1 for t in trials if (t.supervision, t.images, t.labels) == (supervision, images, count)])


def _compare(trials: Sequence[Trial], first: Arm, second: Arm, counts: list[int]) -> list[tuple[int, float, float]]:
    found = []
    for count in [0] if first[0] == second[0] == "inter" else counts:
        ours, theirs = _runs(trials, first, count), _runs(trials, second, count)
        if len(theirs) and (count or first[1] != second[1]):
            found.append((count, ours.mean() / max(theirs.mean(), 1e-9) - 1, float(ttest_rel(ours, theirs).pvalue)))
    return found


def _accuracy_plot(trials: Sequence[Trial], counts: list[int]) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    for axes, images in zip(figure.subplots(1, 2, sharey=True), ("ensemble", "single"), strict=True):
        for arm in (_INTRA, ("cross", images), ("inter", images), ("inter", "formula")):
            runs = {str(count): scores for count in counts if len(scores := _runs(trials, arm, count))}
            places, scores = [counts.index(int(count)) for count in runs], np.array(list(runs.values()))
            style = "--" if arm[0] == "inter" else "o-"
            axes.errorbar(places, scores.mean(1), scores.std(1, ddof=1), fmt=style, capsize=3, label=" ".join(arm))
        axes.set(title=f"CycleGAN: {images}", xlabel="labelled nuclei in the target stain", ylabel="test F1")
        axes.set_xticks(range(len(counts)), list(map(str, counts)))
        axes.legend()
    return figure


def _gain_plot(compared: dict[str, list[tuple[int, float, float]]]) -> Figure:
    figure = Figure((3 * len(compared), 3.4), layout="constrained")
    for axes, (name, found) in zip(figure.subplots(1, len(compared), sharey=True), compared.items(), strict=True):
        counts, gains, ps = zip(*found, strict=True)
        colours = ["tab:blue" if p < 0.05 else "silver" for p in ps]
        bars = axes.bar(list(map(str, counts)), np.multiply(gains, 100), color=colours)
        axes.bar_label(bars, [f"p={p:.2g}" for p in ps], fontsize=8)
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(title=name, xlabel="target labels")
    figure.supylabel("relative gain in test F1, %")
    return figure
