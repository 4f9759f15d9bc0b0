"""What the two detecting commands do with their inputs."""

from functools import partial
from pathlib import Path

from metaphase.cohort.folders import read_summary
from metaphase.cohort.index import TABLE_FILE, write_index
from metaphase.cohort.jobs import Analysis, is_table, list_jobs
from metaphase.cohort.run import Executor, Outcome, on_this_machine, run_jobs
from metaphase.console import complain
from metaphase.errors import MetaphaseError


def analyse(
    inputs: list[Path],
    out: Path,
    mpp: float | None,
    split: str | None,
    region: Path | None,
    scheduler: str | None,
    analysis: Analysis,
) -> bool:
    """Prints a line for each image. Returns whether any failed."""
    jobs, errors = list_jobs(inputs, mpp, split, region)
    for error in errors:
        complain(str(error))
    failures = {}
    for outcome in run_jobs(jobs, out, analysis, _executor(scheduler)):
        if outcome.error:
            complain(outcome.error)
            failures[outcome.folder] = outcome.job.path, outcome.error
        else:
            print(_one_line(outcome), flush=True)
    is_cohort = len(jobs) > 1 or any(path.is_dir() or is_table(path) for path in inputs) or (out / TABLE_FILE).exists()
    if jobs and is_cohort:
        write_index(out, analysis.task, failures)
    return bool(errors or failures)


def _executor(scheduler: str | None) -> Executor:
    if scheduler is None:
        return on_this_machine
    try:
        from metaphase.cohort.cluster import on_cluster
    except ModuleNotFoundError as error:
        raise MetaphaseError("--scheduler needs dask: install metaphase with its `cluster` extra") from error
    return partial(on_cluster, scheduler)


def _one_line(outcome: Outcome) -> str:
    summary = read_summary(outcome.folder)
    line = f"{outcome.job.path}: {summary['count']} found in {summary['tissue_area_mm2']:.3g} mm² of tissue"
    if hotspot := summary.get("hotspot"):
        line += f", {hotspot['count']} in the hotspot"
    return f"{line} -> {outcome.folder}" + " (already done)" * outcome.skipped
