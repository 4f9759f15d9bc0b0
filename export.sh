#!/usr/bin/env bash
# Usage: export.sh [mitosis] [nuclei]
# Saves each image as metaphase-<task>.tar.gz in the current folder, for upload. Builds it first if there is none.
set -euo pipefail
# shellcheck source=container/engine.sh
source "$(dirname "$0")/container/engine.sh"
choose_tasks "$@"
find_engine

scratch=$(mktemp -d ./.partial-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
for task in "${TASKS[@]}"; do
  ensure_image "$task"
  image=$(image_name "$task") archive=metaphase-$task.tar
  if [ "$ENGINE" = buildah ]; then
    buildah push --quiet "$image" "docker-archive:$scratch/$archive:$image"
  else
    "$ENGINE" save --output "$scratch/$archive" "$image"
  fi
  gzip -1 "$scratch/$archive"
  mv "$scratch/$archive.gz" .
  echo "$PWD/$archive.gz"
done
