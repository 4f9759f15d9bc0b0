#!/usr/bin/env bash
# Usage: benchmarks/container.sh DATA, after `make test-container`.
# A MIDOG-sized job in each image, container start included, in turns with the same job through the command.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=container/buildah-env.sh
source container/buildah-env.sh
bin=${BIN:-.venv/bin} scratch=$(mktemp -d)
trap 'rm -rf "$scratch"; buildah rm --all >/dev/null' EXIT
"$bin/python" benchmarks/inputs.py "$1" "$scratch"
mkdir -m 777 "$scratch/out" && chmod -R a+rX "$scratch"

TIMEFORMAT=%R
for task in mitosis nuclei; do
  container=$(buildah from "metaphase-$task")
  sync # the store has just copied the whole image
  for _ in 1 2 3 4 5 6 7; do
    rm -rf "$scratch/own" # a finished image would be skipped
    { time "$bin/metaphase" "$task" "$scratch/region.tif" --out "$scratch/own" --device cpu >/dev/null; } 2>>"$scratch/$task-command"
    { time buildah run -v "$scratch/region.tif:/input:ro" -v "$scratch/out:/output" "$container" -- \
      python /opt/app/process.py >/dev/null; } 2>>"$scratch/$task-container"
  done
  for way in command container; do
    echo "$task, $way: $(sort -n "$scratch/$task-$way" | sed -n 4p) s (median of 7)"
  done
done
