#!/bin/sh
# Shrinks the virtual environment in $1, and compiles what a job imports: its user cannot write byte code later.
set -eu
"$1/bin/pip" uninstall --quiet --yes pip setuptools
cd "$1"/lib/python3*/site-packages
find numpy scipy sklearn -type d -name tests -prune -exec rm -r {} +
rm -rf cv2/data onnxruntime/capi/libonnxruntime.so.* onnxruntime/transformers
# Not checked against the sources' times, which need not survive the copy into the image.
"$1/bin/python" -m compileall -q -f --invalidation-mode unchecked-hash -x '^\./(scipy|sklearn|narwhals|sympy)/' . >/dev/null || true
chmod -R a+rX "$1"
