"""The stand-in CUDA driver and NVRTC, which run the GPU's kernels on the CPU. docs/testing.md describes them."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import pytest


def environment(build_dir: Path) -> dict[str, str]:
    """The variables that make epigemm use the stand-ins of this build. Set them before it first looks for a GPU."""
    folder = build_dir / "tests" / "standin"
    return {
        "EPIGEMM_DRIVER": str(folder / "libstandin_driver.so"),
        "EPIGEMM_NVRTC": str(folder / "libstandin_nvrtc.so"),
    }


def needs_build(build_dir: Path) -> pytest.MarkDecorator:
    missing = not Path(environment(build_dir)["EPIGEMM_DRIVER"]).exists()
    return pytest.mark.skipif(missing, reason="the stand-in driver is not built")


class Launch(ctypes.Structure):
    """The first members of standin_launch."""

    _fields_ = (
        ("kernel", ctypes.c_char * 256),
        ("stream", c_void_p),
        ("context", c_void_p),
        ("device", c_int),
        ("blocks", c_int),
    )


def load(path: str) -> ctypes.CDLL:
    """The driver, with the types of the functions of standin.h that Python calls."""
    driver = ctypes.CDLL(path)
    for name, result, parameters in (
        ("seed", None, [c_uint64]),
        ("adopt", None, [c_void_p, c_size_t, c_int]),
        ("release", None, [c_void_p]),
        ("queue_work", None, [c_void_p]),
        ("follows", c_int, [c_void_p, c_void_p]),
        ("forget_work", None, []),
        ("create_context", c_void_p, [c_int, c_int, c_int]),
        ("reset", None, [c_int]),
        ("last_fault", c_char_p, []),
        ("launch_count", c_int64, []),
        ("launch_at", ctypes.POINTER(Launch), [c_int64]),
    ):
        function = getattr(driver, f"standin_{name}")
        function.restype, function.argtypes = result, parameters
    return driver


def last_product(path: str) -> str:
    """The name of the last kernel launched that is not a pass."""
    driver = load(path)
    names = (
        driver.standin_launch_at(i).contents.kernel.decode() for i in reversed(range(driver.standin_launch_count()))
    )
    return next(name for name in names if "_pass_" not in name)
