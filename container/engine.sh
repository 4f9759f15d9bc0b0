# shellcheck shell=bash
# Shared by build.sh, test.sh and export.sh: the tasks, and one way to use Docker, Podman or Buildah.

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Sets ENGINE, unless it is set, to the first engine that answers. A Docker client without its daemon does not.
find_engine() {
  for ENGINE in ${ENGINE:-docker podman buildah}; do
    "$ENGINE" info >/dev/null 2>&1 && return
  done
  fail "no working container engine; install or start Docker, Podman or Buildah"
}

# Sets TASKS from the arguments; none means both.
choose_tasks() {
  TASKS=("$@")
  [ $# -gt 0 ] || TASKS=(mitosis nuclei)
  for task in "${TASKS[@]}"; do
    case $task in
      mitosis | nuclei) ;;
      *) fail "unknown task or option '$task'; the tasks are mitosis and nuclei" ;;
    esac
  done
}

image_name() {
  echo "metaphase-$1:${TAG:-latest}"
}

# Builds the task's image with default options, unless there is one.
ensure_image() {
  "$ENGINE" inspect --type image "$(image_name "$1")" >/dev/null 2>&1 || ENGINE=$ENGINE "$(dirname "$0")/build.sh" "$1"
}

# run_offline IMAGE INPUT OUTPUT [COMMAND...] runs the image's entry point, or COMMAND, on the platform's default
# machine: its own user, read-only input, no network, two threads, 7 GiB of data and 64 MB of shared memory.
run_offline() {
  local image=$1 status=0
  local options=(--volume "$2:/input:ro,z" --volume "$3:/output:z" --env METAPHASE_API=exec --env METAPHASE_THREADS=2)
  local limits=(--ulimit "data=$((7 << 30))" --shm-size 64m)
  shift 3
  if [ "$ENGINE" != buildah ]; then
    "$ENGINE" run --rm --network none "${options[@]}" "${limits[@]}" ${1:+--entrypoint "$1"} "$image" "${@:2}"
    return
  fi
  # Buildah runs no entry point by itself, and its chroot isolation has no network option.
  local container offline=()
  container=$(buildah from --pull-never "${limits[@]}" "$image")
  [ $# -gt 0 ] || read -r -a entry < <(buildah inspect --format '{{range .Docker.Config.Entrypoint}}{{.}} {{end}}' "$container"; echo)
  if [ "${BUILDAH_ISOLATION:-}" = chroot ]; then
    offline=(unshare --net sh -c 'ip link set lo up && exec "$@"' offline)
  else
    options+=(--network none)
  fi
  ${offline[@]+"${offline[@]}"} buildah run "${options[@]}" "$container" -- "${@:-${entry[@]}}" || status=$?
  buildah rm "$container" >/dev/null
  return $status
}
