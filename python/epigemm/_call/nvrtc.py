"""Tells the library where pip's NVIDIA wheels keep NVRTC."""

import os
import sys

from .. import _native


def add_wheel_directories() -> None:
    for root in sys.path:
        for package in ("cu13", "cuda_nvrtc"):
            # A relative entry is the working directory, which is no place to load a library from.
            if os.path.isabs(root) and os.path.isdir(directory := os.path.join(root, "nvidia", package, "lib")):
                _native.add_nvrtc_directory(os.fsencode(directory))
