"""From a stage's saved weights to the ONNX graph that runs on a CPU."""

import logging
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch

from metaphase.bundles.bundle import graph_path, weights_path
from metaphase.bundles.description import Stage, VerifyStage
from metaphase.bundles.weights import load_network
from metaphase.files import staged_file
from metaphase.mitosis.normalise import colour_statistics
from metaphase_training.stem import fold_stem
from metaphase_training.stored_kernels import fold_batch_norms, point_at_stored_kernels

CALIBRATION_IMAGES, CALIBRATION_PX = 96, 192
IMAGE_AXES = {1: "height", 2: "width"}
_OPSET = 18
Axes = dict[int, str]


def export_float(folder: Path, stage: Stage, inputs: Sequence[np.ndarray], free_axes: Sequence[Axes]) -> None:
    _save(_trace(load_network(folder, stage), inputs, free_axes), graph_path(folder, stage))


def export_colour_generator(folder: Path, stage: Stage) -> None:
    inputs = np.zeros((1, 2, 3), np.float32), colour_statistics(np.zeros((1, 3), np.uint8))[None]
    export_float(folder, stage, inputs, [{1: "colours"}, {}])


def export_pixel_network(folder: Path, stage: Stage) -> None:
    """In float32. A verifier takes batches of one size of crop, and the others one image of any size."""
    if isinstance(stage, VerifyStage):
        side = stage.pixels(stage.crop_um)
        export_float(folder, stage, [np.zeros((2, side, side, 3), np.uint8)], [{0: "batch"}])
    else:
        export_float(folder, stage, [np.zeros((1, 288, 416, 3), np.uint8)], [IMAGE_AXES])


def copy_stage(source: Path, folder: Path, stage: Stage) -> None:
    for path in (weights_path, graph_path):
        with staged_file(path(folder, stage)) as staged:
            shutil.copyfile(path(source, stage), staged)


def export_int8(folder: Path, stage: Stage, samples: Sequence[np.ndarray]) -> None:
    """Weights and activations in 8 bits, with ranges from `samples`: images of one size.

    Weights use only 7 bits, so that CPUs without VNNI cannot saturate and every CPU gives the same result.
    """
    from onnxruntime import quantization

    model = _trace(load_network(folder, stage), [np.stack([samples[0]] * 2)], [{0: "batch"} | IMAGE_AXES])
    name, outputs = model.graph.input[0].name, {output.name for output in model.graph.output}

    class Samples(quantization.CalibrationDataReader):
        batches = ({name: sample[None]} for sample in samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    with staged_file(graph_path(folder, stage)) as path, _silenced():
        quantization.quantize_static(
            model,
            path,
            Samples(),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize", "Concat"],
            # The last layers are tiny, and 8 bits would make their scores coarse.
            nodes_to_exclude=[node.name for node in model.graph.node if outputs & set(node.output)],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1},
        )
        fold_stem(quantised := onnx.load_from_string(path.read_bytes()))
        path.write_bytes(quantised.SerializeToString())


def export_sharing_weights(folder: Path, stage: Stage, sample: np.ndarray) -> None:
    """A float32 graph that reads its int8 kernels from the stage's safetensors file, so they are stored once."""
    network = load_network(folder, stage)
    gains = fold_batch_norms(network)
    # Traced on interleaved channels, every pooling would be followed by a needless Gather.
    planar = np.stack([sample] * 2).transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1)
    model = _trace(network, [planar], [{0: "batch"}])
    point_at_stored_kernels(model, weights_path(folder, stage), gains)
    _save(model, graph_path(folder, stage))


def _trace(network: torch.nn.Module, inputs: Sequence[np.ndarray], free_axes: Sequence[Axes]) -> onnx.ModelProto:
    with _silenced():
        program = torch.onnx.export(
            network,
            tuple(map(torch.from_numpy, inputs)),
            dynamic_shapes=tuple(free_axes),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, and with them paths on the trainer's machine.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return model


def _save(model: onnx.ModelProto, path: Path) -> None:
    with staged_file(path) as staged:
        staged.write_bytes(model.SerializeToString())


@contextmanager
def _silenced() -> Iterator[None]:
    """The exporter and the quantiser warn about their own internals."""
    # Without a handler, their calls to the root logger would install one that prints everything twice.
    logging.getLogger().addHandler(sink := logging.NullHandler())
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        logging.getLogger().removeHandler(sink)
