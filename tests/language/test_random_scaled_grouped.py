"""Random programs on scaled and grouped products agree with the reference. EPIGEMM_TEST_SEEDS is as for plain ones."""

import os

import numpy as np
import pytest

import epigemm
from arrays import ends
from random_programs import BINARY, INPUT_TYPES, RandomProgram
from test_random_programs import check_programs

SEEDS = range(*map(int, os.environ.get("EPIGEMM_TEST_SEEDS", "0:200").split(":")))
SHARES = 5
TYPES = [("f16", "i8"), ("bf16", "u4"), ("e4m3", "e4m3"), ("i8", "i4"), ("u8", "i8")]


class ScaledGroupedProgram(RandomProgram):
    def with_other_rows(self):
        resizable = isinstance(self.a, np.ndarray) and self.a.shape[-2] not in (1, self.groups)
        return super().with_other_rows() if resizable else None

    def _make_operands(self):
        choice = self.random.choice
        m, n = choice([0, 1, 2, 6, 24, 70, 132]), choice([1, 3, 8, 24, 64, 96, 130, 264, 576])
        k, self.groups = choice([0, 5, 32, 72, 160]), choice([1, 2, 3, 6])
        axis = choice(["m", "m", "k", None])
        batches = [((), ()), ((2,), ()), ((3,), (3,)), ((), (2,)), ((2, 1), (2,)), ((1,), ())]
        batch, b_batch = ((), (self.groups,) * (axis == "m")) if axis else choice(batches)
        settings = {"whole": True, "batch": batch, "b_batch": b_batch}
        if axis and choice([0, 1]):
            self.a, self.b = self.data.operands(choice(["f16", "f32", "i8"]), m, n, k, **settings)
        else:
            self._make_scaled_operands(m, n, k, settings)
        if axis:
            longest = 2 * (m if axis == "m" else k) // self.groups + 1
            self.inputs["offsets"] = ends(*(self.random.randint(-1, longest) for _ in range(self.groups)))

    def _make_scaled_operands(self, m, n, k, settings):
        choice = self.random.choice
        types = choice(TYPES)
        a_block, b_block = ((choice([1, 1, 5, 64, None]), choice([32, 64, 128, None])) for _ in range(2))
        if types[0] in ("f16", "bf16") or choice([0, 0, 1]):
            a_block = None
        zero = choice([None, "u8"]) if types[1] != "e4m3" else None
        operands = self.data.scaled_operands(types, m, n, k, a_block=a_block, b_block=b_block, zero=zero, **settings)
        self.a, self.b = map(self._with_tables_placed, operands)

    def _with_tables_placed(self, operand):
        if not isinstance(operand, epigemm.Scaled):
            return operand
        zero = None if operand.zero is None else self._placed(operand.zero)
        return epigemm.Scaled(operand.values, self._placed(operand.scale), zero, operand.block)

    def _with_input(self, name, shape):
        if "offsets" not in self.inputs or self.random.random() < 0.3:
            return super()._with_input(name, shape)
        width = self.random.choice([1, *shape[-1:] * 3])
        sizes = self.random.choice([(), (width,), (1, width), (self.shapes["accum"][-2] or 1, width)])
        other = f"x{len(self.inputs)}"
        self.inputs[other] = self._placed(self.data.whole(self.random.choice(INPUT_TYPES), self.groups, *sizes))
        part = self._assign(f"per_group({other})")
        try:
            fits = np.prod(np.broadcast_shapes(shape, self.shapes[part])) < 2e5
        except ValueError:
            fits = False
        return fits and self.random.choice(BINARY).format(*self.random.sample([name, part], 2))


@pytest.mark.scaled_down
@pytest.mark.parametrize("share", range(SHARES))
def test_random_programs(device, share):
    seeds = SEEDS[share::SHARES]
    few = device.is_gpu and "EPIGEMM_TEST_SEEDS" not in os.environ
    check_programs(device, ScaledGroupedProgram, seeds[:1] if few else seeds)
