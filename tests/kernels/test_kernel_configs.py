"""Each config.cuh lists what its generators print, and NVRTC refuses a prelude that breaks that contract."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import epigemm
from kernel_cases import Case

KERNELS = Path(__file__).parents[2] / "src" / "cuda" / "kernels"

# For each family a plain kernel, and one with all that is optional.
SAMPLES = [
    ("hopper", "sm_90a", "wgmma", Case("bf16", "nt", "narrow", 64, 64, 64)),
    ("hopper", "sm_90a", "wgmma", Case("bf16 u4", "nt", "experts", 16, 64, 128, b_scale="f32:1x64", groups="m")),
    ("mma", "sm_80", "_32x32x", Case("bf16", "nt", "narrow", 64, 64, 64)),
    ("mma", "sm_80", "_32x32x", Case("f16 i8", "nt", "plain", 16, 64, 128, b_scale="f16:1x64", groups="k")),
    ("pass", "sm_80", "_32x32x.*_repacka$", Case("i8", "tt", "plain", 64, 64, 64)),
    ("pass", "sm_80", "_32x64x", Case("i8", "nt", "wide", 64, 64, 64)),
]
PLAIN = {sample[0]: sample for sample in SAMPLES[::2]}

pytestmark = pytest.mark.usefixtures("nvrtc")


def source_of(family, target, allow, case):
    a, b, inputs, _ = case.arguments()
    plan = epigemm.plan(a, b, case.text, options={"target": target, "allow": allow}, **inputs)
    sources = re.split(r"^// ==== .*\n", plan.source, flags=re.MULTILINE)
    return next(source for source in sources if f'#line 1 "{family}/kernel.cuh"' in source)


def names_in(text):
    return set(re.findall(r"\bCONFIG_(\w+)", re.sub(r"//.*", "", text)))


@pytest.fixture(scope="module")
def errors_of(nvrtc, tmp_path_factory):
    """A function that compiles a source with the library's NVRTC, and gives the errors."""
    with pytest.MonkeyPatch.context() as patch:
        # Only a kernel that no cache has makes the library load it.
        patch.setenv("EPIGEMM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        square = np.zeros((8, 8), np.float16)
        epigemm.plan(square, square, "accum * 8191.25", options={"target": "sm_80"})
    library = ctypes.CDLL(re.search(r"/\S*/libnvrtc\.so\S*", Path("/proc/self/maps").read_text())[0])

    def errors(source, target):
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        assert library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
        options = [f"--gpu-architecture={target}".encode(), b"--std=c++17", b"--modify-stack-limit=false"]
        library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        assert library.nvrtcGetProgramLogSize(program, ctypes.byref(size)) == 0
        log = ctypes.create_string_buffer(size.value)
        assert library.nvrtcGetProgramLog(program, log) == 0
        assert library.nvrtcDestroyProgram(ctypes.byref(program)) == 0
        return re.findall(r"error.*", log.value.decode())

    return errors


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample[0]}-{sample[3]}")
def test_the_generators_print_exactly_what_the_configs_list(sample):
    source = source_of(*sample)
    printed = re.findall(r"^#define CONFIG_(\w+)", source, re.MULTILINE)
    configs = re.findall(r'^#line 1 "(.*config\.cuh)"', source, re.MULTILINE)
    assert f"{sample[0]}/config.cuh" in configs
    assert sorted(printed) == sorted(names_in("".join((KERNELS / path).read_text() for path in configs)))


def test_no_function_of_a_joint_launch_hides_a_common_one():
    """Each kernel is in a namespace there, and would silently lose the overloads that lie outside it."""
    common = {KERNELS / "base.cuh", *(KERNELS / "ptx").glob("*.cuh")}

    def functions(paths):
        return {name for path in paths for name in re.findall(r"^INLINE [^(]*?(\w+)\(", path.read_text(), re.MULTILINE)}

    both = functions(set(KERNELS.rglob("*.cuh")) - common) & (functions(common) | {"min", "max"})
    assert both == {"saturate_to_fp8_pair"}  # each target has only one of the two


def test_device_code_uses_the_untyped_names_only_in_conditions():
    """NVRTC looks at a condition only as far as it must, so it would not see every misspelling."""
    listed = names_in("".join(path.read_text() for path in KERNELS.rglob("*config.cuh")))
    known = {f"CONFIG_{name}" for name in listed} | {"__CUDA_ARCH__", "__CUDACC_VER_MAJOR__", "__CUDACC_VER_MINOR__"}
    for path in set(KERNELS.rglob("*.cuh")) - set(KERNELS.rglob("*config.cuh")):
        for line in re.sub(r"//.*", "", path.read_text()).splitlines():
            if condition := re.match(r"\s*#\s*(?:el)?if(.*)", line):
                assert set(re.findall(r"\b[A-Za-z_]\w*", condition[1])) <= known, f"{path}: {line}"
            else:
                assert not names_in(line), f"{path}: {line}"


@pytest.mark.parametrize(
    ("family", "name"),
    [
        *[("hopper", name) for name in ("PROMOTED", "SLOTS", "ACCUM", "KERNEL")],
        *[("mma", name) for name in ("GROUPED_K", "PIECE_COLS")],
        *[("pass", name) for name in ("KEPT", "PASS_REDUCTIONS")],
    ],
)
def test_a_missing_constant_does_not_compile(errors_of, family, name):
    source = re.sub(rf"(?m)^#define CONFIG_{name} .*", "", source_of(*PLAIN[family]))
    assert f"CONFIG_{name}" in errors_of(source, PLAIN[family][1])[0]


@pytest.mark.parametrize("wrong", ["CONFIG_PROMOTE", "PROMOTED"])
def test_a_misspelt_condition_does_not_compile(errors_of, wrong):
    source = source_of(*PLAIN["hopper"]).replace("#if CONFIG_PROMOTED", f"#if {wrong}")
    assert f'undefined preprocessing identifier "{wrong}"' in errors_of(source, "sm_90a")[0]


@pytest.mark.parametrize(
    ("family", "name", "value", "message"),
    [
        ("hopper", "CLUSTER", 5, "no such cluster"),
        ("hopper", "SHARED_BYTES", 1024, "must fit"),
        ("mma", "SLOTS", 1, "one slot is filled"),
        ("pass", "LANES", 3, "binary tree"),
    ],
)
def test_constants_that_disagree_do_not_compile(errors_of, family, name, value, message):
    source = re.sub(rf"(?m)^(#define CONFIG_{name}) .*", rf"\1 {value}", source_of(*PLAIN[family]))
    assert message in errors_of(source, PLAIN[family][1])[0]
