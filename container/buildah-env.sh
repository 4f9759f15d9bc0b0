# shellcheck shell=bash
# Buildah without an engine or overlay mounts, with a store of its own in .container/. Source it from the checkout's root.
WORK=$PWD/.container
mkdir -p "$WORK"
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/store"\nrunroot = "%s/run"\n' "$WORK" "$WORK" >"$WORK/storage.conf"
export ENGINE=buildah STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$WORK/storage.conf
