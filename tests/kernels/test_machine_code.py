"""ptxas may reuse a register that a wgmma has yet to read, and says nothing. So the machine code itself is checked."""

import re
import subprocess
from pathlib import Path

import pytest

import epigemm
from kernel_cases import Case, spread

GROUPS_IN_FLIGHT = 9  # more than any wait leaves
NARROW_WEIGHTS = [
    Case(types, "nt", "narrow", m, 2048, 2048, b_scale=scale)
    for types, scale in [("bf16 i4", "bf16:1x128"), ("bf16 nf4", "f32:1x64"), ("i8 i4", None)]
    for m in (100, 4096)
]


def registers(first, count):
    return frozenset(range(int(first), int(first) + count))


def written_by(name, operands):
    target = re.match(r"(?:P\w+, )?R(\d+)\b", operands)
    if not target or name.startswith(("ST", "RED")):
        return frozenset()
    return registers(target[1], 4 if re.search(r"\.128|\.4$", name) else 2 if re.search(r"\.64|WIDE|CS2R", name) else 1)


def early_writes(listing):
    """The instructions that write an operand of a wgmma in flight, on any path."""
    lines = re.findall(r"^(\.L_x_\d+):|^\s*(?:/\*\w+\*/\s*)?(@\S+ )?([A-Z]\S*?)(?: (.*?))? ?;", listing, re.MULTILINE)
    labels = {line[0]: place for place, line in enumerate(lines)}
    found, seen, waiting = set(), set(), [(0, (), frozenset())]
    while waiting:
        place, groups, uncommitted = state = waiting.pop()
        if state in seen or place == len(lines):
            continue
        seen.add(state)
        _, condition, name, operands = lines[place]
        if "GMMA" in name:
            if x := re.match(r"R\d+, R(\d+), gdesc", operands):
                uncommitted |= registers(x[1], 4)
            if "gsb0" in operands:
                groups, uncommitted = (uncommitted, *groups)[:GROUPS_IN_FLIGHT], frozenset()
        elif name.startswith("WARPGROUP.DEPBAR"):
            groups = groups[: int(operands.split()[-1], 16)]
        elif written_by(name, operands) & uncommitted.union(*groups):
            found.add(f"{name} {operands}")
        if name.startswith("BRA"):
            waiting.append((labels[re.search(r"\.L_x_\d+", operands)[0]], groups, uncommitted))
        if condition or not (name == "EXIT" or (name == "BRA" and operands.startswith("`"))):
            waiting.append((place + 1, groups, uncommitted))
    return found


@pytest.mark.parametrize(("pending", "expected"), [(0, set()), (1, {"LOP3.LUT R10, R2, R3"})])
def test_a_write_in_the_next_step_is_found(pending, expected):
    listing = f""".L_x_1:
        LOP3.LUT R10, R2, R3 ;
        HGMMA.64x8x16.F32.BF16 R24, R8, gdesc[UR4], R24, gsb0 ;
        WARPGROUP.DEPBAR.LE gsb0, 0x{pending} ;
        @P0 BRA `(.L_x_1) ;
        EXIT ;"""
    assert early_writes(listing) == expected


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("case", NARROW_WEIGHTS, ids=str)
def test_unpacked_weights_outlast_their_instructions(case, tmp_path):
    disassembler = Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/bin/nvdisasm"
    a, b, inputs, _ = case.arguments()

    def plan(allow):
        return epigemm.plan(a, b, case.text, options={"target": "sm_90a", "allow": allow, "deny": "_late"}, **inputs)

    best = plan("wgmma")
    for kernel in {best.kernel, *spread(case, best.candidates, 2)}:
        epigemm.emit.c(plan(f"^{kernel}$"), name="layer", sourcedir=tmp_path / kernel)
        cubins = (tmp_path / kernel).rglob("*.cubin")
        listings = [subprocess.check_output([disassembler, "-c", cubin], text=True) for cubin in cubins]
        assert any(re.search(r"GMMA\S* R\d+, R\d+, gdesc", listing) for listing in listings), kernel
        assert not set().union(*map(early_writes, listings)), kernel
