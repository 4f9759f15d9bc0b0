"""The torch path: half precision on CUDA, and the float32 reference on a CPU."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from metaphase.bundles.description import PixelStage, Stage
from metaphase.bundles.runners import Runner
from metaphase.bundles.weights import load_network


class TorchEngine:
    def __init__(self, device: str) -> None:
        self.name = device
        self.tile_px, self.batch_size = (1024, 64) if device == "cuda" else (768, 8)
        # cuDNN's handles and plans belong to a thread, so one lasting thread does all of torch's work.
        self._worker = ThreadPoolExecutor(1)

    def load(self, folder: Path, stage: Stage) -> Runner:
        network = load_network(folder, stage).to(self.name)
        half = self.name == "cuda" and isinstance(stage, PixelStage)
        network.to(dtype=torch.float16 if half else torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]

        @torch.inference_mode()
        def forward(*inputs: np.ndarray) -> list[np.ndarray]:
            outputs = network(*(torch.tensor(array, device=self.name) for array in inputs))
            return [output.float().cpu().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

        def run(*inputs: np.ndarray) -> list[np.ndarray]:
            # cuDNN plans every layer anew for each batch size, which takes far longer than running some padding.
            count = len(inputs[0])
            padded = count + -count % self.batch_size if count > 1 else 1
            batch = (np.resize(array, (padded, *array.shape[1:])) if padded > count else array for array in inputs)
            return [output[:count] for output in self._worker.submit(forward, *batch).result()]

        return run
