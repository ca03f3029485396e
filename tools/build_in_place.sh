#!/usr/bin/env bash
# Builds the native libraries into src/opregistry, recompiling only what changed.
# Afterwards PYTHONPATH=src runs the checkout. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."
cmake -S . -B build/in-place -G Ninja --log-level=WARNING \
    -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
    -DCMAKE_INSTALL_MESSAGE=NEVER "$@"
cmake --build build/in-place
cmake --install build/in-place --prefix src
