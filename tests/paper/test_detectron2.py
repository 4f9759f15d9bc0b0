"""Against detectron2 itself. `make test-paper` runs these in the environment that has it."""

import json
import pickle

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model

import paper
from metaphase.bundles.bundle import open_bundle
from metaphase.bundles.description import MitosisDescription
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.weights import load_network
from metaphase.mitosis.anchors import decode_anchors, suppress_overlaps
from metaphase_training.paper.checkpoints import read_tensors
from metaphase_training.paper.detector import build_detectron2
from metaphase_training.paper.names import detectron2_name
from midog_folder import write_training_folder
from support import succeed


def assert_same_detections(model, planes, bundle, pixels, kind=None):
    stage = open_bundle(bundle, MitosisDescription).description.propose
    with torch.no_grad():
        theirs = model.eval()([{"image": planes}])[0]["instances"]
    theirs = theirs if kind is None else theirs[theirs.pred_classes == kind]
    hits = decode_anchors(OnnxEngine().load(bundle, stage)(pixels[None]), stage, model.test_score_thresh)
    ours = suppress_overlaps(hits, model.test_nms_thresh)
    boxes = np.hstack([ours.xy - ours.size / 2, ours.xy + ours.size / 2]).clip(0, pixels.shape[1::-1] * 2)
    shown = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    assert len(theirs) >= 5
    np.testing.assert_allclose(ours.score[shown], theirs.scores, atol=1e-3)
    np.testing.assert_allclose(boxes[shown], theirs.pred_boxes.tensor, atol=0.1)


def test_an_imported_checkpoint_gives_detectron2s_detections(sample, tmp_path):
    cfg = model_zoo.get_config("COCO-Detection/retinanet_R_50_FPN_3x.yaml")
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.RETINANET.NUM_CLASSES", 2, "INPUT.MIN_SIZE_TEST", 512])
    cfg.merge_from_list(["MODEL.RETINANET.NMS_THRESH_TEST", 0.1, "MODEL.RETINANET.SCORE_THRESH_TEST", 0.35])
    torch.manual_seed(0)
    model, pixels = build_model(cfg).eval(), np.ascontiguousarray(sample.pixels[:256, :352])
    planes = torch.tensor(pixels).permute(2, 0, 1).flip(0)
    with torch.no_grad():  # scale the untrained heads so that a few anchors fire, with boxes of a usual size
        features = model.backbone(model.preprocess_image([{"image": planes}]).tensor)
        logits, deltas = model.head([features[name] for name in model.head_in_features])
        model.head.cls_score.weight *= 1.5 / logits[0].std()
        model.head.bbox_pred.weight *= 0.2 / deltas[0].std()
        logits, _ = model.head([features[name] for name in model.head_in_features])
        best = torch.cat([level[:, 1::2].flatten() for level in logits]).topk(300).values
        model.head.cls_score.bias[1::2] += torch.tensor(0.35).logit() - best[-2:].mean()
        model.head.cls_score.bias[::2] -= 100
    DetectionCheckpointer(model, str(tmp_path)).save("model_final")
    (tmp_path / "config.yaml").write_text(cfg.dump())
    (tmp_path / "settings.yaml").write_text("detector_class: 1")
    given = "--detector", tmp_path / "model_final.pth", "--config", tmp_path / "config.yaml"
    succeed("import", *given, "--settings", tmp_path / "settings.yaml", "--out", tmp_path / "bundle")
    assert_same_detections(model, planes, tmp_path / "bundle", pixels, kind=1)

    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "zoo"}))
    torch.testing.assert_close(read_tensors(tmp_path / "zoo.pkl"), dict(model.state_dict()))


TINY = f"""
base: {paper.HERE / "paper.yaml"}
normalise: {{stage: {{width: 4}}, crop_um: 8, schedule: {{epochs: 1, batch: 16}}}}
propose: {{stage: {{min_score: 0.05, channels: 64}}, schedule: {{steps: 40, batch: 2, warm_up_steps: 5}}}}
verify: {{stage: {{variant: b1}}, schedule: {{epochs: 2}}}}
"""


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    write_training_folder(data, folder / "midog", 20)
    (folder / "tiny.yaml").write_text(TINY)
    return folder / "bundle", paper.train(folder / "tiny.yaml", folder / "midog", folder / "bundle")


@pytest.mark.slow
def test_the_recipe_trains_and_its_bundle_runs_in_the_container(trained, data, tmp_path):
    bundle, losses = trained
    assert list(losses) == ["normalise", "propose", "verify"]
    assert losses["propose"][-1] < losses["propose"][0]
    assert list(json.loads((bundle / "validation.json").read_text())) == ["val", "test"]
    assert paper.score_with_process(bundle, data, tmp_path, 2)["images"] == 2


@pytest.mark.slow
def test_the_trained_detector_gives_detectron2s_detections(trained, frames):
    stage = open_bundle(trained[0], MitosisDescription).description.propose
    model, pixels = build_detectron2(stage, torch.device("cpu")), np.ascontiguousarray(frames[0][:256, :256])
    weights = load_network(trained[0], stage).body.state_dict()
    model.load_state_dict({detectron2_name(name): tensor for name, tensor in weights.items()})
    best = decode_anchors(OnnxEngine().load(trained[0], stage)(pixels[None]), stage, 0).score
    model.test_score_thresh = np.sort(best)[-401:-399].mean()
    assert_same_detections(model, torch.tensor(pixels).permute(2, 0, 1), trained[0], pixels)
