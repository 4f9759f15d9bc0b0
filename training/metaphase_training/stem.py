"""A faster form of a quantised ResNet's first convolution, with the same outputs bit for bit."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def fold_stem(model: onnx.ModelProto) -> None:
    """Make its 7 × 7 kernel of stride 2 a 4 × 4 kernel over blocks of 2 × 2 pixels. The input's sides must be even.

    ONNX Runtime's int8 kernels take twice as long on three channels as on the blocks' twelve.
    """
    graph = model.graph
    maker = {name: node for node in graph.node for name in node.output}
    stem = next(node for node in graph.node if node.op_type == "Conv")
    kernel = next(tensor for tensor in graph.initializer if tensor.name == maker[stem.input[1]].input[0])
    padded = np.pad(numpy_helper.to_array(kernel), ((0, 0), (0, 0), (1, 0), (1, 0)))
    folded = padded.reshape(-1, 3, 4, 2, 4, 2).transpose(0, 3, 5, 1, 2, 4).reshape(-1, 12, 4, 4)
    kernel.CopyFrom(numpy_helper.from_array(folded, kernel.name))
    stem.ClearField("attribute")
    stem.attribute.append(helper.make_attribute("pads", [2, 2, 1, 1]))

    # SpaceToDepth gives the same, but this form moves whole pairs of pixels in the layout that they already have.
    quantise = maker[maker[stem.input[0]].input[0]]
    blocks = onnx.parser.parse_graph(f"""
        blocks (float[N, 3, H, W] {quantise.input[0]}) => (float[N, 12, R, C] stem_blocks) {{
            stem_pixels = Transpose <perm = [0, 2, 3, 1]> ({quantise.input[0]})
            stem_width = Shape <start = 2, end = 3> (stem_pixels)
            stem_two = Constant <value_ints = [2]> ()
            stem_columns = Div (stem_width, stem_two)
            stem_rows = Constant <value_ints = [0, -1, 2]> ()
            stem_pair = Constant <value_ints = [6]> ()
            stem_shape = Concat <axis = 0> (stem_rows, stem_columns, stem_pair)
            stem_pairs = Reshape (stem_pixels, stem_shape)
            stem_stacked = Transpose <perm = [0, 1, 3, 2, 4]> (stem_pairs)
            stem_block = Constant <value_ints = [0, 0, 0, 12]> ()
            stem_joined = Reshape (stem_stacked, stem_block)
            stem_blocks = Transpose <perm = [0, 3, 1, 2]> (stem_joined)
        }}""")
    quantise.input[0], place = "stem_blocks", list(graph.node).index(quantise)
    for node in reversed(blocks.node):
        graph.node.insert(place, node)
    graph.ClearField("value_info")
