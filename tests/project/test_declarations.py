"""Our own declarations of the driver, NVRTC and PyTorch agree with their headers."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"

ALIKE = r"""
#include <type_traits>

// Ours is void wherever theirs is a handle; everything else must match in size, level by level.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_void_v<Ours>) return true;
  else if constexpr (std::is_function_v<Ours>) return std::is_same_v<Ours, Theirs>;
  else if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) return false;
  else if constexpr (std::is_pointer_v<Ours>)
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  else return sizeof(Ours) == sizeof(Theirs);
}
template <class Own, class... Ours, class Result, class... Theirs>
constexpr bool same_call(Own (*)(Ours...), Result (*)(Theirs...)) {
  return alike<Own, Result>() && (alike<Ours, Theirs>() && ...);
}
"""

CUDA_CHECKS = r"""
#include <cuda.h>
#include <nvrtc.h>

#include <cstddef>
#include <string_view>

#define _Alignas alignas
#include "runtime/cuda/driver.h"
#include "cuda/jit/nvrtc.h"

// Drivers before CUDA 12.8 lack the _v2 that newer headers map this name to. Both have one prototype.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
decltype(cuEventElapsedTime_v2) cuEventElapsedTime;
#endif

#define SPELLING(name) #name
#define CHECK(name, parameters)                                                     \
  static_assert(same_call((int(*) parameters) nullptr, (decltype(&name))nullptr)); \
  static_assert(std::string_view(#name) == SPELLING(name), "the header maps " #name " to another symbol");
EG_DRIVER_FUNCTIONS(CHECK)
EG_LATER_DRIVER_FUNCTIONS(CHECK)
EG_NVRTC_FUNCTIONS(CHECK)

#define SAME_PLACE(ours, our_member, theirs, their_member)                    \
  static_assert(offsetof(ours, our_member) == offsetof(theirs, their_member)); \
  static_assert(sizeof(ours{}.our_member) == sizeof(theirs{}.their_member));
SAME_PLACE(eg_cu_launch_config, grid[0], CUlaunchConfig, gridDimX)
SAME_PLACE(eg_cu_launch_config, grid[2], CUlaunchConfig, gridDimZ)
SAME_PLACE(eg_cu_launch_config, block[0], CUlaunchConfig, blockDimX)
SAME_PLACE(eg_cu_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes)
SAME_PLACE(eg_cu_launch_config, stream, CUlaunchConfig, hStream)
SAME_PLACE(eg_cu_launch_config, attributes, CUlaunchConfig, attrs)
SAME_PLACE(eg_cu_launch_config, attribute_count, CUlaunchConfig, numAttrs)
SAME_PLACE(eg_cu_launch_attribute, id, CUlaunchAttribute, id)
SAME_PLACE(eg_cu_launch_attribute, value.flag, CUlaunchAttribute, value.programmaticStreamSerializationAllowed)
SAME_PLACE(eg_cu_launch_attribute, value.cluster, CUlaunchAttribute, value.clusterDim)
SAME_PLACE(eg_cu_resource, processors, CUdevResource, sm.smCount)
static_assert(sizeof(eg_cu_launch_attribute) == sizeof(CUlaunchAttribute));
static_assert(sizeof(CUtensorMap) == 128 && alignof(CUtensorMap) <= 128);
"""

TORCH_CHECKS = r"""
#define USE_CUDA
#include <torch/csrc/stable/c/shim.h>

#include "runtime/torch/shim.h"

#define CHECK(result, name, parameters) static_assert(same_call((result(*) parameters) nullptr, &name));
#define CHECK_TYPE(type, name) CHECK(int32_t, aoti_torch_dtype_##name, (void))
EG_TORCH_FUNCTIONS(CHECK)
EG_TORCH_TYPES(CHECK_TYPE)
static_assert(EG_TORCH_VERSION == TORCH_VERSION_2_10_0);
"""

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def assert_compiles(source, their_headers):
    includes = [f"-I{path}" for path in (their_headers, ROOT / "include", ROOT / "src")]
    command = ["c++", "-std=c++20", "-fsyntax-only", *includes, "-xc++", "-"]
    result = subprocess.run(command, input=ALIKE + source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not (TOOLKIT / "nvrtc.h").exists(), reason="needs the CUDA toolkit")
def test_cuda_declarations():
    headers = (ROOT / "src/runtime/cuda/driver.h").read_text() + (ROOT / "src/cuda/jit/nvrtc.h").read_text()
    constants = re.findall(r"\bEG_((?:CU|CUDA|NVRTC)_\w+) =", headers)
    assert len(constants) > 20
    values = "".join(f"static_assert(int(EG_{name}) == int({name}));\n" for name in constants)
    assert_compiles(CUDA_CHECKS + values, TOOLKIT)


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_pytorch_declarations():
    assert_compiles(TORCH_CHECKS, Path(find_spec("torch").origin).parent / "include")
