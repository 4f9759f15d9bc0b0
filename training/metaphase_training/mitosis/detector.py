"""Training RetinaNet on mosaics, with rounds of hard-negative mining."""

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import smooth_l1_loss
from torchvision.ops import sigmoid_focal_loss

from metaphase.bundles.weights import load_network, save_network
from metaphase.files import staged_file
from metaphase.networks.build import build_network
from metaphase.networks.retinanet import STRIDE_PX
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels, recompress, rescan, restain
from metaphase_training.data.chance import Chance, per_image
from metaphase_training.loop import fit, round_starts
from metaphase_training.mitosis.material import CLEARANCE_UM, Material
from metaphase_training.mitosis.mining import MiningObjective, mine_with_detector
from metaphase_training.mitosis.scenes import draw_cells, draw_surroundings
from metaphase_training.mitosis.sites import Sites
from metaphase_training.pretrained import keep_share_of_change, load_resnet
from metaphase_training.schema.mitosis import ProposeRecipe

_NEGATIVES_FILE = "negatives.safetensors"
_CELL_PX, _CELLS = 64, 4  # a scene is 4 × 4 cells
_FIGURE_SHARE = 0.3
_POSITIVE_UM = 3.6  # a little over an anchor's greatest distance from any point


class DetectorObjective(MiningObjective):
    def __init__(self, material: Material, recipe: ProposeRecipe, run: Run) -> None:
        super().__init__(build_network(recipe.stage), material, material.tissue[:0], run)
        self.recipe = recipe

    def before_step(self, step: int) -> None:
        if step in round_starts(self.recipe.schedule.steps, self.recipe.mining_rounds):
            self.negatives += mine_with_detector(self.network, self.recipe.stage, self.material, self.run, step)

    def loss(self, batch: int) -> Tensor:
        stage = self.recipe.stage
        scenes, offsets = self.draw_scenes(batch)
        with self.run.mixed_precision():
            logits, deltas = self.network(as_levels(scenes))

        distance_um = offsets.norm(dim=1, keepdim=True) * stage.mpp
        positive = (distance_um < _POSITIVE_UM).float()
        counted = positive + (distance_um > CLEARANCE_UM - 1.5)
        focal = sigmoid_focal_loss(logits.float(), positive, alpha=0.5) * counted
        # Boxes have the anchor's size, so only their centres move. Undecided anchors learn to point at the figure too.
        wanted = torch.cat([offsets * stage.mpp / stage.anchors[0].sizes_um[0], torch.zeros_like(offsets)], dim=1)
        near = distance_um < 2 * _POSITIVE_UM
        placing = smooth_l1_loss(deltas.float(), wanted * near, reduction="none", beta=0.05) * near
        return (focal.sum() + placing.sum() / 8) / positive.sum().clamp(min=1)

    def pictures(self) -> Tensor:
        return self.draw_scenes(4)[0]

    def draw_scenes(self, count: int) -> tuple[Tensor, Tensor]:
        """Mosaics of cells, or cells pasted into unbroken tissue; and each anchor's offset to its nearest figure."""
        material, augmentation = self.material, self.recipe.augmentation
        total = count * _CELLS**2
        chance = Chance(total, material.device, (1, 1, 1))
        place = chance.uniform(-STRIDE_PX, STRIDE_PX, 2)
        cells = draw_cells(material, self.negatives, round(_FIGURE_SHARE * total), _CELL_PX, place, augmentation)
        order = torch.randperm(total, device=material.device)

        def assemble(parts: Tensor) -> Tensor:
            _, channels, side, _ = parts.shape
            grid = parts[order].reshape(count, _CELLS, _CELLS, channels, side, side)
            return grid.permute(0, 3, 1, 4, 2, 5).reshape(count, channels, _CELLS * side, _CELLS * side)

        surroundings, views = draw_surroundings(material, count, _CELLS * _CELL_PX, augmentation)
        pasted = per_image(surroundings).happens(augmentation.paste)
        shown = torch.where(pasted, assemble(cells.disc * chance.happens(0.7)), 1)
        scenes = torch.lerp(surroundings, assemble(restain(cells.pixels, augmentation.colour / 4)), shown)
        offsets = torch.where(
            shown[..., STRIDE_PX // 2 :: STRIDE_PX, STRIDE_PX // 2 :: STRIDE_PX] > 0.5,
            assemble(material.offsets_to_figures(cells.views, _CELL_PX, STRIDE_PX)),
            material.offsets_to_figures(views, _CELLS * _CELL_PX, STRIDE_PX),
        )
        return recompress(rescan(restain(scenes, augmentation.colour), material.atlas.mpp)), offsets


def train_detector(material: Material, recipe: ProposeRecipe, run: Run) -> None:
    """Also leaves its hard negatives, from every round, for the verifier and the scout."""
    torch.manual_seed(run.seed)
    objective = DetectorObjective(material, recipe, run)
    if run.start:
        objective.network.load_state_dict(load_network(run.start, recipe.stage).state_dict())
        objective.negatives = mine_with_detector(objective.network.to(run.device), recipe.stage, material, run, 0)
    elif recipe.pretrained:
        load_resnet(objective.network.get_submodule("body.backbone"), recipe.pretrained)
    fit(objective, recipe.schedule, run, recipe.stage.name)
    last = mine_with_detector(objective.network, recipe.stage, material, run, recipe.schedule.steps)
    with staged_file(run.checkpoints / _NEGATIVES_FILE) as path:
        path.write_bytes(save(vars(objective.negatives + last)))
    if run.start:
        keep_share_of_change(objective.network, load_network(run.start, recipe.stage), run.kept_change)
    save_network(objective.network, run.out, recipe.stage, "float16")


def load_negatives(run: Run) -> Sites:
    return Sites(**load_file(run.checkpoints / _NEGATIVES_FILE)).to(run.device)
