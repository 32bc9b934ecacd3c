"""Runs clang-tidy on the device code, which only compiles after a generated prelude. Arguments go to clang-tidy."""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import epigemm
import standin
from devices import BUILD
from kernel_cases import Case

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
KERNELS = ROOT / "src" / "cuda" / "kernels"
HEADERS = r"(src/cuda/kernels|tests/standin)/.*\.cuh"

# These would report whatever one prelude's constants happen to make equal or unused.
CHECKS = "-bugprone-branch-clone,-misc-redundant-expression,-clang-analyzer-deadcode.DeadStores"

# Between them, these take every file and every branch of the preprocessor.
SAMPLES = [
    ("sm_90a", "wgmma.*_pair", Case("bf16", "nn", "residual", 300, 248, 200)),
    ("sm_90a", "wgmma.*_split", Case("e4m3", "nt", "reductions", 100, 136, 1100)),
    ("sm_90a", "wgmma", Case("i8 i4", "nt", "vectors", 24, 120, 1100)),
    ("sm_90a", "_streamk", Case("bf16", "nt", "plain", 100, 136, 1100, groups="m")),
    ("sm_90a", "_indexed", Case("e4m3", "nt", "plain", 100, 136, 256, a_scale="f32:1x128", b_scale="f32:128x128")),
    ("sm_90a", "_spread3_multicast", Case("bf16", "nt", "centred", 200, 328, 200)),
    ("sm_90a", "_spread3_gang", Case("bf16", "nt", "centred", 200, 328, 200)),
    ("sm_80", "_mma_", Case("f16", "tn", "halves", 200, 272, 200)),
    ("sm_89", "repack.*_split", Case("i8", "tn", "centred", 20, 120, 1100)),
    ("sm_90a", "wgmma", Case("bf16 u4", "nt", "experts", 90, 136, 200, b_scale="f32:1x64", zero="u8", groups="m")),
    ("sm_80", "_mma_", Case("i8", "nt", "wide", 200, 136, 200)),
    ("sm_90a", "_late", Case("f16 i8", "nt", "plain", 8, 136, 300, b_scale="f16:1x64")),
    ("sm_90a", "wgmma", Case("i8 i4", "nt", "plain", 100, 136, 320, b_scale="f16:1x64")),
    ("sm_80", "_mma_", Case("f16 i8", "nt", "plain", 40, 136, 300, b_scale="f16:1x64", groups="k")),
    ("sm_80", "_mma_", Case("i8 u4", "nt", "plain", 40, 136, 300, b_scale="f16:1x64", zero="u8")),
    ("sm_90a", "wgmma", Case("i8 i4", "nt", "plain", 100, 136, 320, a_scale="f32:1x64", b_scale="f32:1x64")),
    ("sm_90a", "_late_table2", Case("bf16 e2m1", "nt", "plain", 8, 136, 256, b_scale="e4m3:1x16")),
    ("sm_89", "_mma_", Case("bf16 e4m3", "nt", "plain", 40, 136, 300, b_scale="e8m0:1x32")),
    ("sm_90a", "wgmma", Case("e4m3 e2m1", "nt", "plain", 40, 136, 300, a_scale="f32:1x64", b_scale="e8m0:1x32")),
    ("sm_80", "_mma_", Case("e4m3 i4", "nt", "plain", 40, 136, 300)),
    ("sm_80", "_mma_", Case("f32 nf4", "nt", "plain", 40, 136, 300, b_scale="f32:1x64")),
]

# The files under ptx/ are checked as they are, so they need what their host versions do without.
DECLARATIONS = """// NOLINTBEGIN(bugprone-reserved-identifier)
#define __shared__
unsigned __shfl_sync(unsigned, unsigned, int), __shfl_xor_sync(unsigned, unsigned, int);
int __any_sync(unsigned, int);
unsigned __byte_perm(unsigned, unsigned, unsigned);
unsigned long long __cvta_generic_to_shared(const void *);
unsigned __isGlobal(const void *);
void __syncwarp();
float __fmaf_rz(float, float, float);
// NOLINTEND(bugprone-reserved-identifier)
"""


def unpack(source: str, folder: Path) -> Path:
    """Writes the generated files of an assembled kernel into the folder, and returns one that includes it all."""
    sections = re.findall(r'^#line (\d+) "(.*)"\n((?:(?!#line ).*\n)*)', source, re.MULTILINE)
    generated, current = {}, None
    for line, path, text in sections:
        if line == "1" and current in generated:
            generated[current] += f'#include "{path}"\n'
        if not (KERNELS / path).exists():
            generated[path] = generated.get(path, "#pragma once\n") + text
        current = path
    for path, text in generated.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    (folder / "kernel.cpp").write_text(f'{DECLARATIONS}#include "{sections[0][1]}"\n')
    return folder / "kernel.cpp"


def tidy(path: Path, target: str, *flags: str) -> int:
    capability = int(re.sub(r"\D", "", target))
    compiler = ["-xc++", "-std=c++17", "-nostdinc", "-Wno-unknown-pragmas", f"-D__CUDA_ARCH__={capability}0"]
    command = [
        "clang-tidy",
        "--quiet",
        f"--config-file={ROOT}/.clang-tidy",
        f"--checks={CHECKS}",
        f"--header-filter={HEADERS}",
        *sys.argv[1:],
    ]
    return subprocess.call([*command, path, "--", *compiler, f"-include{HERE}/device.cuh", *flags])


def tidy_source(source: str, target: str) -> int:
    with tempfile.TemporaryDirectory() as name:
        return tidy(unpack(source, Path(name)), target, "--target=nvptx64", f"-I{KERNELS}", f"-I{name}")


def sources_of(target: str, allow: str, case: Case) -> list[tuple[str, str]]:
    a, b, inputs, _ = case.arguments()
    a = epigemm.gathered(a, np.arange(case.m)) if "_indexed" in allow else a
    plan = epigemm.plan(a, b, case.text, options={"target": target, "allow": allow}, **inputs)
    return [(source, target) for source in re.split(r"^// ==== .*\n", plan.source, flags=re.MULTILINE)[1:]]


def main() -> int:
    os.environ.update(standin.environment(BUILD), EPIGEMM_CACHE_DIR=str(BUILD / "standin-cache" / "tidy"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [pool.submit(tidy, HERE / "mistakes.cu", "sm_90a", f"-include{KERNELS}/base.cuh")]
        sources = [source for sample in SAMPLES for source in sources_of(*sample)]
        runs += [pool.submit(tidy_source, *source) for source in sources]
    seen = {KERNELS / path for source, _ in sources for path in re.findall(r'#line 1 "(.*)"', source)}
    missed = sorted(set(KERNELS.rglob("*.cuh")) - seen)
    for path in missed:
        print(f"{path}: no sample includes this file")
    return int(bool(missed) or any(run.result() for run in runs))


if __name__ == "__main__":
    sys.exit(main())
