"""Runs the epigemm command, as a user does."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from devices import BUILD

NO_GPU = {"EPIGEMM_DRIVER": "/nonexistent/libcuda.so.1"}
# Unlike the Python package, a command in a build folder does not look into pip's wheels for NVRTC.
WHEELS = [str(file.parent) for folder in sys.path for file in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")]
LIBRARIES = {"LD_LIBRARY_PATH": ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *WHEELS]))}


def cli(*words, code=0, env=NO_GPU, **keywords):
    """Standard output, or the message if the command is to fail."""
    env = os.environ | LIBRARIES | env
    done = subprocess.run([BUILD / "epigemm", *words], capture_output=True, text=True, env=env, check=False, **keywords)
    assert done.returncode == code, done.stderr
    assert done.stderr.count("epigemm: ") == (code != 0)
    return done.stderr if code else done.stdout


def result(epilogue, *words):
    assert "kernel: cpu_" in cli("run", epilogue, *words, "-o", "d.npy")
    return np.load("d.npy")
