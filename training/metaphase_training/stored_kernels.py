"""Making a float32 graph read its kernels from an int8 safetensors file."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from metaphase.bundles.weights import SCALE_SUFFIX

_LEAST_PRODUCT_WEIGHTS = 40_000  # smaller kernels work on larger maps, where a convolution is the faster


def point_at_stored_kernels(model: onnx.ModelProto, path: Path, gains: dict[str, np.ndarray]) -> None:
    """ONNX Runtime widens and scales them once, when it loads the graph; it would repeat a DequantizeLinear."""
    graph, stored, spans = model.graph, load_file(path), _byte_spans(path)
    kernels = {tensor.name: tensor for tensor in graph.initializer if tensor.name + SCALE_SUFFIX in stored}
    nodes = []
    for node in graph.node:
        if node.op_type != "Conv" or (name := node.input[1]) not in kernels:
            nodes.append(node)
            continue
        kernel, scale = kernels[name], stored[name + SCALE_SUFFIX] * gains.get(name, 1)
        kernel.ClearField("raw_data")
        kernel.name, kernel.data_type, kernel.data_location = f"{name}.int8", kernel.INT8, kernel.EXTERNAL
        for key, value in {"location": path.name, "offset": spans[name][0], "length": spans[name][1]}.items():
            kernel.external_data.add(key=key, value=str(value))
        nodes.append(helper.make_node("Cast", [kernel.name], [f"{name}.float"], to=onnx.TensorProto.FLOAT))
        if kernel.dims[2:] == [1, 1] and math.prod(kernel.dims) >= _LEAST_PRODUCT_WEIGHTS:
            del kernel.dims[2:]
            nodes, scale = nodes + _as_product(node), scale.ravel()
        else:
            nodes += [helper.make_node("Mul", [f"{name}.float", name + SCALE_SUFFIX], [name]), node]
        graph.initializer.append(numpy_helper.from_array(scale.astype(np.float32), name + SCALE_SUFFIX))
    graph.ClearField("node")
    graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _as_product(convolution: onnx.NodeProto) -> list[onnx.NodeProto]:
    """A 1 × 1 convolution as a matrix product, scaled afterwards. Loading it makes fewer copies of the kernel."""
    (planes, kernel, *bias), (output,) = convolution.input, convolution.output
    pixels, product, scaled, shifted = (f"{output}.{step}" for step in ("pixels", "product", "scaled", "shifted"))
    return [
        helper.make_node("Transpose", [planes], [pixels], perm=[0, 2, 3, 1]),
        helper.make_node("FusedMatMul", [pixels, f"{kernel}.float"], [product], domain="com.microsoft", transB=1),
        helper.make_node("Mul", [product, kernel + SCALE_SUFFIX], [scaled]),
        helper.make_node("Add" if bias else "Identity", [scaled, *bias], [shifted]),
        helper.make_node("Transpose", [shifted], [output], perm=[0, 3, 1, 2]),
    ]


@torch.no_grad()
def fold_batch_norms(network: torch.nn.Module) -> dict[str, np.ndarray]:
    """Merge each batch norm into the convolution defined just before it. Returns each kernel's gain per channel."""
    layers = [item for item in network.named_modules() if isinstance(item[1], torch.nn.Conv2d | torch.nn.BatchNorm2d)]
    gains = {}
    for (conv_name, conv), (norm_name, norm) in zip(layers, layers[1:], strict=False):
        if isinstance(norm, torch.nn.BatchNorm2d) and norm.running_var is not None:
            gains[f"{conv_name}.weight"] = (
                (norm.weight / (norm.running_var + norm.eps).sqrt()).reshape(-1, 1, 1, 1).numpy()
            )
            network.set_submodule(conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
            network.set_submodule(norm_name, torch.nn.Identity())
    return gains


def _byte_spans(path: Path) -> dict[str, tuple[int, int]]:
    """Each tensor's offset and length. A safetensors file is a header's length, that JSON header, then the data."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        offsets = {name: entry["data_offsets"] for name, entry in header.items() if name != "__metadata__"}
        return {name: (file.tell() + start, stop - start) for name, (start, stop) in offsets.items()}
