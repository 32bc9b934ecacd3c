"""Wherever their conditions hold, a problem's formulas give the shapes and types that planning would."""

import random
import re

import numpy as np
import pytest

import epigemm
from epigemm._problem import Declaration, Layout, Problem
from intervals import TYPE_NAMES
from random_programs import RandomProgram

SIZES = [0, 1, 2, 3, 4, 6, 8, 12, 16, 48, 150]


def evaluator(shapes, layouts):
    names = {"inputs": layouts}
    for index, term in enumerate(shapes.terms):
        names[f"t{index}"] = eval(term, names)
    return lambda formula: eval(formula, names)


def layout_of(x):
    if isinstance(x, (bool, int, float)):
        return Layout({bool: "bool", int: "i64", float: "f64"}[type(x)], ())
    return Layout("i8" if isinstance(x, epigemm.Int4) else TYPE_NAMES[x.dtype], tuple(x.shape))


def resized(layouts, rng):
    """Equal sizes mostly change together, as they must in a valid call."""
    sizes = sorted({size for layout in layouts for size in layout.shape})
    new = {size: rng.choice(SIZES) if rng.random() < 0.4 else size for size in sizes}
    return [
        layout._replace(shape=tuple(size if rng.random() < 0.05 else new[size] for size in layout.shape))
        for layout in layouts
    ]


def planned(text, names, layouts):
    types = {name: dtype for dtype, name in TYPE_NAMES.items()}
    a, b, *inputs = (np.zeros(layout.shape, types[layout.dtype]) for layout in layouts)
    outputs = epigemm.gemm(a, b, text, **dict(zip(names, inputs, strict=True)))
    return [(TYPE_NAMES[x.dtype], x.shape) for x in (outputs if isinstance(outputs, tuple) else [outputs])]


def test_formulas_serve_the_sizes_that_meet_their_conditions():
    served, with_another_n = 0, 0
    for seed in range(150):
        program, rng = RandomProgram(seed), random.Random(seed)
        inputs = {name: x for name, x in program.inputs.items() if re.search(rf"\b{name}\b", program.text)}
        problem = Problem.declare(Declaration(program.text, tuple(inputs)))
        examples = [layout_of(x) for x in (program.a, program.b, *inputs.values())]
        shapes = problem.shapes(examples)
        for layouts in [examples, *(resized(examples, rng) for _ in range(8))]:
            evaluate = evaluator(shapes, layouts)
            if not all(evaluate(condition.formula) for condition in shapes.conditions):
                assert layouts != examples
                continue
            found = [(output.dtype, tuple(map(evaluate, output.formulas))) for output in shapes.outputs]
            assert found == planned(program.text, inputs, layouts), (seed, program.text, examples, layouts)
            served += layouts != examples
            with_another_n += layouts[1].shape[-1] != examples[1].shape[-1]
    assert served > 300
    assert with_another_n > 50


@pytest.mark.parametrize("depth", [40, 500])
def test_nested_slices_give_short_formulas(depth):
    text = "\n".join(["x = accum", *["x = x[1:-1]"] * depth, "return x"])
    shapes = Problem.declare(Declaration(text)).shapes([Layout("f32", (2000, 4)), Layout("f32", (4, 4))])
    assert sum(map(len, shapes.terms)) < 500 * depth
    for rows in (0, 2 * depth + 7):
        evaluate = evaluator(shapes, [Layout("f32", (rows, 4)), Layout("f32", (4, 4))])
        assert evaluate(shapes.outputs[0].formulas[0]) == max(rows - 2 * depth, 0)
