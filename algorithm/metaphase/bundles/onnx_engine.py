"""The CPU path: ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime

from metaphase.bundles.bundle import graph_path
from metaphase.bundles.description import Stage
from metaphase.bundles.runners import Runner
from metaphase.errors import BundleError, reported_as

_LOG_FATAL_ONLY = 4

onnxruntime.disable_telemetry_events()  # for a host program that imported it before metaphase
onnxruntime.set_default_logger_severity(_LOG_FATAL_ONLY)


class OnnxEngine:
    name = "cpu"
    tile_px = 512
    batch_size = 8

    def load(self, folder: Path, stage: Stage) -> Runner:
        options = onnxruntime.SessionOptions()
        # Callers run whole tiles side by side, which keeps every core busy through reading and decoding too.
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # would keep a plan and a buffer for each tile shape
        options.log_severity_level = _LOG_FATAL_ONLY
        path = graph_path(folder, stage)
        with reported_as(BundleError, f"{path}: cannot be loaded"):
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [entry.name for entry in session.get_inputs()]

        def run(*inputs: np.ndarray) -> list[np.ndarray]:
            return session.run(None, dict(zip(names, inputs, strict=True)))

        return run
