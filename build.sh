#!/usr/bin/env bash
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=container/engine.sh
source "$here/container/engine.sh"

usage="Usage: build.sh [OPTION...] [mitosis] [nuclei]
Builds the images metaphase-mitosis and metaphase-nuclei, or the one named.

  --bundle DIR   put this bundle inside, in place of the shipped one; builds its task only
  --cuda         the larger variant, which uses a GPU where there is one
  --invoke       serve the platform's invoke API, and not one job for each start
  --base IMAGE   another base image, with python3 3.14 and venv
  --wheels DIR   install from these wheels alone, without a network

ENGINE picks docker, podman or buildah, and TAG names the image's tag."

bundle="" wheels="" tasks=() options=(--platform linux/amd64)
while [ $# -gt 0 ]; do
  case $1 in
    --bundle) bundle=${2:?--bundle needs a folder} && shift ;;
    --wheels) wheels=${2:?--wheels needs a folder} && shift ;;
    --base) options+=(--build-arg "BASE=${2:?--base needs an image}") && shift ;;
    --cuda) options+=(--build-arg REQUIREMENTS=requirements-cuda.txt) ;;
    --invoke) options+=(--build-arg API=invoke) ;;
    -h | --help) echo "$usage" && exit ;;
    *) tasks+=("$1") ;;
  esac
  shift
done
choose_tasks ${tasks[@]+"${tasks[@]}"}
if [ -n "$bundle" ]; then
  [ -f "$bundle/bundle.json" ] || fail "$bundle: not a bundle; it has no bundle.json"
  bundle_task=$(sed -n 's/.*"task": *"\([a-z]*\)".*/\1/p' "$bundle/bundle.json")
  [[ " ${TASKS[*]} " == *" $bundle_task "* ]] || fail "$bundle: this bundle is for '$bundle_task', not for ${TASKS[*]}"
  TASKS=("$bundle_task")
fi
find_engine
[ "$ENGINE" != buildah ] || options+=(--format docker)

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
(cd "$here" && cp -R Dockerfile .dockerignore algorithm training container pyproject.toml README.md LICENSE \
  process.py requirements*.txt "$context")
if [ -n "$wheels" ]; then
  cp "$wheels"/*.whl "$context"
  options+=(--build-arg PIP_NO_INDEX=true)
fi
if [ -n "$bundle" ]; then
  # Not the checkpoints, nor the picture of the user's tissue that training leaves there.
  weights=$context/algorithm/metaphase/weights/$bundle_task
  rm "$weights"/*
  cp "$bundle"/bundle.json "$bundle"/*.onnx "$bundle"/*.safetensors "$weights"
fi

for task in "${TASKS[@]}"; do
  "$ENGINE" build "${options[@]}" --build-arg "TASK=$task" --tag "$(image_name "$task")" "$context"
done
