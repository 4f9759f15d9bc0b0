#!/usr/bin/env bash
# Usage: test.sh [mitosis] [nuclei]
# Runs each image on a synthetic sample as the platform would, and compares its points with those in
# container/expected (or in $EXPECTED). Builds an image first if there is none.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=container/engine.sh
source "$here/container/engine.sh"
choose_tasks "$@"
find_engine

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for task in "${TASKS[@]}"; do
  ensure_image "$task"
  image=$(image_name "$task")
  job=$scratch/$task sample=$scratch/$task/input/images/histopathology-roi-cropout
  mkdir -p "$sample" "$job/output" "$job/checks"
  cp "$here/container/check_output.py" "${EXPECTED:-$here/container/expected}"/*.json "$job/checks"
  chmod -R a+rX "$job" && chmod a+w "$sample" "$job/output"

  run_offline "$image" "$job/checks" "$sample" python -m metaphase.synthetic /output/sample.tif
  run_offline "$image" "$job/input" "$job/output" 2>"$job/stderr" || fail "$image failed: $(cat "$job/stderr")"
  [ ! -s "$job/stderr" ] || fail "$image wrote to stderr, which the platform shows as a warning: $(cat "$job/stderr")"
  run_offline "$image" "$job/checks" "$job/output" python /input/check_output.py "$task" || fail "$image did not pass"
  echo "$image passed"
done
