"""The peers' networks alone, with random weights, in float32 torch.

Start-up, reading and post-processing are left out, so these times understate what the peers take.
"""

import sys
import time

import torch
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from metaphase.networks.build import build_network
from metaphase.parallel import thread_count
from metaphase_training.recipe import load_recipe


def fcos_seconds(width: int, height: int, mpp: float, device: str) -> float:
    """FCOS-ResNet18 as FCOS_Inference_CLI runs it: full resolution, 1024 px tiles 716 apart, in batches of 8."""
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
    anchors = AnchorGenerator(((8,), (16,), (32,), (64,), (128,)), ((1.0,),) * 5)
    model = FCOS(backbone, num_classes=2, min_size=1024, max_size=1024, anchor_generator=anchors).eval().to(device)
    tiles = 1 if max(width, height) <= 1024 else len(range(0, width, 716)) * len(range(0, height, 716))
    batches = [(min(8, tiles - start), 3, 1024, 1024) for start in range(0, tiles, 8)]
    return _seconds(lambda batch: model.head(list(model.backbone(batch).values())), batches, device)


def paper_seconds(width: int, height: int, mpp: float, device: str) -> float:
    """The paper's generator on 1024 px tiles and its RetinaNet on 512 px ones, without overlap or verification.

    Two tiles of each are timed, and scaled to the image.
    """
    recipe, total = load_recipe("mitosis-paper"), 0.0
    for stage in (recipe.normalise.stage, recipe.propose.stage):
        network, side = build_network(stage).body.eval().to(device), stage.tile_px
        total += (
            _seconds(network, [(1, 3, side, side)] * 2, device) / 2 * width * height * (mpp / stage.mpp / side) ** 2
        )
    return total


def instanseg_seconds(width: int, height: int, mpp: float, device: str) -> float:
    """InstanSeg's UNet at 0.5 µm/px, on 512 px tiles without its usual overlap."""
    from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet

    model = InstanSeg_UNet(in_channels=3, out_channels=[[2, 2, 1]], layers=[256, 128, 64, 32], norm="BATCH")
    columns, rows = (
        [min(512, length - start) for start in range(0, length, 512)]
        for length in (round(width * mpp / 0.5 / 16) * 16, round(height * mpp / 0.5 / 16) * 16)
    )
    return _seconds(model.eval().to(device), [(1, 3, row, column) for row in rows for column in columns], device)


@torch.inference_mode()
def _seconds(network, shapes: list[tuple[int, ...]], device: str) -> float:
    network(torch.rand(1, 3, 256, 256, device=device) if device == "cpu" else torch.rand(shapes[0], device=device))
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    for shape in shapes:
        network(torch.rand(shape, device=device))
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    task, width, height, mpp, device = sys.argv[1:]
    torch.set_num_threads(thread_count())
    print(
        {"mitosis": fcos_seconds, "nuclei": instanseg_seconds, "paper": paper_seconds}[task](
            int(width), int(height), float(mpp), device
        )
    )
