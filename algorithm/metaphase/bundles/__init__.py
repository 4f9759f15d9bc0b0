"""A model bundle on disk, and its CPU and CUDA runners."""

import os

# ONNX Runtime reads this when it is imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
