"""Colours for patches, which are too small to show how their slide is stained."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from metaphase.bundles.runners import Runner
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.normalise import Recolour, fit_recolouring
from metaphase.parallel import parallel_map
from metaphase_training.data.sets import Example

_MOST_POOLED = 100


def recolour_by_case(examples: Sequence[Example], generator: Runner) -> dict[Example, Recolour]:
    """The `centred` patches of a case share one colour table, as the tiles of a slide do.

    With a table each, they would lose how dark a figure is for its slide. A case without full labels may be a
    catch-all for many slides, so it is left out.
    """
    cases = defaultdict(list)
    for example in examples:
        if example.source.centred and example.fully_labelled:
            cases[example.source, example.listed.domain, example.listed.case].append(example)

    def fit(patches: list[Example]) -> Recolour:
        colours = [find_tissue(patch.open()).colours for patch in patches[:_MOST_POOLED]]
        return fit_recolouring(generator, np.concatenate(colours))

    tables = parallel_map(fit, list(cases.values()), "Pooling colours")
    return {patch: table for patches, table in zip(cases.values(), tables, strict=True) for patch in patches}
