#!/usr/bin/env bash
# `make test-container`: builds, runs and exports both images on a bare Debian machine, as root, with micromamba
# but no Docker engine and no image registry. Everything it makes lies in .container/.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=container/buildah-env.sh
source container/buildah-env.sh
# shellcheck source=container/engine.sh
source container/engine.sh

version=$(cat .python-version)
if ! hash buildah debootstrap ip 2>/dev/null; then
  apt-get update -qq && apt-get install -y -qq buildah debootstrap iproute2
fi
if ! buildah inspect --type image metaphase-base >/dev/null 2>&1; then
  [ -d "$WORK/rootfs/usr/local" ] || debootstrap --variant=minbase trixie "$WORK/rootfs" >"$WORK/debootstrap.log"
  # Debian's own Python is older. This one goes where the default base image has it.
  micromamba create --yes --quiet --prefix "$WORK/python" --relocate-prefix /usr/local --always-copy \
    --override-channels --channel conda-forge "python=$version"
  cp -a "$WORK"/python/{bin,lib} "$WORK/rootfs/usr/local"
  find "$WORK/rootfs/usr/local" -name '*.pyc' -delete # as in that image
  rm -rf "$WORK"/rootfs/var/{cache/apt,lib/apt/lists}/* "$WORK"/rootfs/usr/share/{doc,locale,man}/*
  base=$(buildah from scratch)
  buildah add --quiet "$base" "$WORK/rootfs" /
  buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
  buildah commit --quiet --rm "$base" metaphase-base
fi
python3 -m pip download --quiet --only-binary=:all: --python-version "$version" --dest "$WORK/wheels" -r requirements.txt
build=(./build.sh --base metaphase-base --wheels "$WORK/wheels")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod a+rx "$scratch"

"${build[@]}"
./test.sh

echo "== test.sh fails when the points differ"
mkdir "$scratch/wrong"
sed '2s/\[[0-9.]*,/[0.0,/' container/expected/mitotic-figures.json >"$scratch/wrong/mitotic-figures.json"
! EXPECTED=$scratch/wrong ./test.sh mitosis || fail "test.sh passed with a wrong expected point"

echo "== two different archives, each under 1 GB unpacked"
(root=$PWD && cd "$scratch" && "$root/export.sh")
for archive in "$scratch"/*.tar.gz; do
  bytes=$(gzip -dc "$archive" | wc -c)
  echo "${archive##*/}: $((bytes / 1000000)) MB"
  [ "$bytes" -lt 1000000000 ] || fail "$archive is too large"
done
[ "$(buildah images --quiet --no-trunc metaphase-mitosis)" != "$(buildah images --quiet --no-trunc metaphase-nuclei)" ] ||
  fail "the platform would refuse the second image as a duplicate"

echo "== a folder of images, and the full command"
mkdir -m 777 "$scratch/in" "$scratch/out"
run_offline metaphase-mitosis "$scratch/wrong" "$scratch/in" python -m metaphase.synthetic /output/a.tif
cp "$scratch/in/a.tif" "$scratch/in/b.tif"
run_offline metaphase-mitosis "$scratch/in" "$scratch/out"
run_offline metaphase-mitosis "$scratch/in" "$scratch/out" metaphase nuclei /input/a.tif --out /output/command
ls "$scratch"/out/{a,b}/mitotic-figures.json "$scratch/out/command/a/detections.csv"

echo "== a job compiles nothing"
for task in mitosis nuclei; do
  run_offline "metaphase-$task" "$scratch/in" "$scratch/out" python -v /opt/app/process.py >"$scratch/imports" 2>&1
  grep -q "^# code object from .*\.pyc'$" "$scratch/imports"
  ! grep -m 3 '^# code object from .*\.py$' "$scratch/imports" || fail "these modules have no byte code"
done

echo "== a bundle of one's own, behind the invoke API"
cp -R algorithm/metaphase/weights/mitosis "$scratch/bundle"
sed -i 's/"name": "mitosis"/"name": "own"/' "$scratch/bundle/bundle.json"
TAG=own "${build[@]}" --bundle "$scratch/bundle" --invoke
cp container/call_invoke.py "$scratch/in" && rm "$scratch/in/b.tif"
buildah inspect --type image metaphase-mitosis:own | grep -c '"org.grand-challenge.api-method": "invoke"' >/dev/null
run_offline metaphase-mitosis:own "$scratch/in" "$scratch/out" python /input/call_invoke.py | grep "the model own"
echo "All container checks passed"
