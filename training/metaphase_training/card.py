"""A bundle's model card, and the files that finish it."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from metaphase.bundles.bundle import DESCRIPTION_FILE
from metaphase.bundles.description import Description
from metaphase.files import write_text
from metaphase.version import VERSION
from metaphase_training.data.sets import Splits


def finish_bundle(folder: Path, description: Description, figures: dict, card: str) -> None:
    """The description comes last: until it is there, the folder is no bundle."""
    texts = {
        "validation.json": json.dumps(figures, indent=1) + "\n",
        "MODEL_CARD.md": card,
        DESCRIPTION_FILE: description.model_dump_json(indent=2) + "\n",
    }
    for name, text in texts.items():
        write_text(folder / name, text)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[_plain(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def model_card(
    name: str, purpose: str, label: str, splits: Splits, pretrained: Iterable[str | None], figures: str
) -> str:
    rows = []
    for source in dict.fromkeys(example.source for example in splits.train):
        members = [example for example in splits.train if example.source == source]
        points = sum(len(example.points(label)) for example in members)
        rows.append((source.folder, len(members), points, source.credit, source.licence))
    origins = ", ".join(sorted({Path(origin).name for origin in pretrained if origin})) or "none"
    return f"""# Model card: {_plain(name)}

**For research use only.** This is not a medical device. The terms of its training data, below, may forbid
commercial use.

{purpose}

Made with metaphase {VERSION}; `recipe.json` holds every setting.
Pretrained weights: {_plain(origins)}.

## Training data

{markdown_table(("set", "images", f"{label} labels", "credit", "licence"), rows)}

## Figures on val

{figures}
"""


def imported_card(name: str, imported: dict[str, bool]) -> str:
    rows = [(role, "imported" if own else "the shipped mitosis bundle's") for role, own in imported.items()]
    return f"""# Model card: {_plain(name)}

**For research use only.** This is not a medical device. metaphase {VERSION} imported these networks. It does not know
their data or its terms, and has not measured them.

{markdown_table(("stage", "network"), rows)}
"""


def _plain(value: object) -> str:
    """Names from users' files stay text when the card is rendered."""
    text = f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())
    return "".join(f"\\{character}" if character in "\\`*[]<>|" else character for character in text)
