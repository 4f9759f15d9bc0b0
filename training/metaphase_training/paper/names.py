"""Between the tensor names of detectron2's RetinaNet and those of a bundle's."""

import re

from torch import Tensor, nn

_RENAMES = [
    (r"backbone\.body\.conv1\.", lambda _: "backbone.bottom_up.stem.conv1."),
    (r"backbone\.body\.bn1\.", lambda _: "backbone.bottom_up.stem.conv1.norm."),
    (r"backbone\.body\.layer(\d)", lambda match: f"backbone.bottom_up.res{int(match[1]) + 1}"),
    (r"\.bn(\d)\.", lambda match: f".conv{match[1]}.norm."),
    (r"\.downsample\.([01])\.", lambda match: ".shortcut." + "norm." * int(match[1])),
    (r"fpn\.inner_blocks\.(\d)\.0", lambda match: f"fpn_lateral{int(match[1]) + 3}"),
    (r"fpn\.layer_blocks\.(\d)\.0", lambda match: f"fpn_output{int(match[1]) + 3}"),
    (r"fpn\.extra_blocks", lambda _: "top_block"),
    (r"^(cls|bbox)_", lambda match: f"head.{match[0]}"),
]


def detectron2_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def from_detectron2(state: dict[str, Tensor], retinanet: nn.Module) -> dict[str, Tensor]:
    names = {detectron2_name(name): name for name in retinanet.state_dict()}
    theirs = {name for name in state if name.startswith(("backbone.", "head.")) and "num_batches" not in name}
    if differing := theirs ^ names.keys():
        raise ValueError(f"it is not a RetinaNet-R50-FPN: {len(differing)} tensors differ, such as {min(differing)}")
    return {ours: state[name] for name, ours in names.items()}
