"""Points as ASAP's XML, which counts from the corner of the whole slide."""

from collections.abc import Iterator

import numpy as np

from metaphase.annotations.points import formatted_rows

_COLOUR = "#00C853"


def asap_text(table: np.ndarray, name: str) -> Iterator[str]:
    dot = (
        f'<Annotation Name="{name} %d" Type="Dot" PartOfGroup="{name}" Color="{_COLOUR}">'
        '<Coordinates><Coordinate Order="0" X="%r" Y="%r"/></Coordinates></Annotation>\n'
    )
    yield '<?xml version="1.0"?>\n<ASAP_Annotations>\n<Annotations>\n'
    yield from formatted_rows(np.column_stack([np.arange(len(table)) + 1, table["x_px"], table["y_px"]]), dot)
    group = f'<Group Name="{name}" PartOfGroup="None" Color="{_COLOUR}"><Attributes/></Group>'
    yield f"</Annotations>\n<AnnotationGroups>{group}</AnnotationGroups>\n</ASAP_Annotations>\n"
