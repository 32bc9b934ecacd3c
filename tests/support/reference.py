"""An independent evaluator of epilogues: Python runs the text, on float64 intervals (intervals.py).

Tolerances are not tuned per test. The product is allowed the rounding error of its accumulation, each function the
error that docs/numerics.md grants it, and the intervals carry both through the rest of the program.
"""

import ast
import copy
import json
import math
import textwrap

import numpy as np

import epigemm
from intervals import (
    TYPE_NAMES,
    TYPES,
    any_of,
    integer_type,
    lift,
)
from reference_operations import (
    F32_ACCURACY,
    LIBM_ACCURACY,
    NARROW_ACCURACY,
    cast,
    operations,
    put,
)
from reference_product import copied, dense, first_part, per_group, product


class CallsToTable(ast.NodeTransformer):
    """An operation's name is special only where it is called."""

    def visit_Call(self, call):
        self.generic_visit(call)
        call.func = ast.Name("_call_" + call.func.id, ast.Load())
        return call


def flatten(values):
    return [leaf for item in values for leaf in flatten(item)] if isinstance(values, (tuple, list)) else [lift(values)]


def evaluate(a, b, epilogue=None, *, offsets=None, options=None, on_gpu=False, accuracy=F32_ACCURACY, **inputs):
    """The list of the epilogue's outputs as intervals, before they are stored."""
    body = CallsToTable().visit(ast.parse(textwrap.dedent(epilogue or "accum"))).body
    *body, last = body[0].body if isinstance(body[0], ast.FunctionDef) else body
    if isinstance(last, (ast.Assign, ast.AugAssign)):
        body.append(last)
    result = last.targets[0] if isinstance(last, ast.Assign) else getattr(last, "target", last.value)
    with np.errstate(all="ignore"):
        vectors = len(first_part(a).shape) == 1, len(first_part(b).shape) == 1
        whole = product(a[None] if vectors[0] else a, b[:, None] if vectors[1] else b, offsets, options or {}, on_gpu)
        accum = whole[..., 0 if vectors[0] else slice(None), 0 if vectors[1] else slice(None)]
        names = {name: name for name in TYPES} | {"inf": math.inf, "nan": math.nan, "accum": accum}
        names |= {"_call_" + name: function for name, function in operations(whole.shape, accuracy, vectors).items()}
        names["_call_per_group"] = lambda x: per_group(x, offsets, accum.shape)
        names |= {name: lift(value) for name, value in inputs.items()}
        types = {id(names[name]): TYPE_NAMES.get(getattr(value, "dtype", None)) for name, value in inputs.items()}
        names["_call_put"] = lambda x, index, value, dim: put(x, index, value, dim, types[id(x)])
        exec("\n".join(map(ast.unparse, body)), names)
        return flatten(eval(ast.unparse(result), names))


def allowed_types(value, a, out_dtype):
    """Whether a value still lacks a reduced axis is left to the tests of that rule."""
    if value.declared or value.kind == "bool":
        return [value.declared or "bool"]
    wide = "f32" if value.kind == "float" else integer_type(value)
    a_type = TYPE_NAMES[dense(first_part(a)).dtype]
    usual = {"e4m3": "bf16", "e5m2": "bf16", "i8": "f32", "u8": "f32"}.get(a_type, a_type)
    return [out_dtype or (usual if value.kind == "float" else wide)] + [wide] * value.after_reduction


def assert_within(result, value, *, label="the output", most_unknown=0.01):
    """Every element of the array is what storing some value of its interval gives."""
    assert result.shape == value.shape, f"{label} has the shape {result.shape}, not {value.shape}"
    stored = cast(value, TYPE_NAMES[result.dtype])
    found = result.astype(np.float64)
    inside = (stored.low <= found) & (found <= stored.high)
    right = any_of([inside, np.isnan(stored.low) & np.isnan(found), stored.unknown])
    if not right.all():
        at = tuple(int(i) for i in np.argwhere(~right)[0])
        raise AssertionError(
            f"{label}: {np.sum(~right)} of {right.size} elements are wrong; the first, at {at}, is {found[at]:.9g} "
            f"and not in [{stored.low[at]:.9g}, {stored.high[at]:.9g}]"
        )
    assert np.sum(value.unknown) <= most_unknown * value.low.size, f"the reference says too little about {label}"


def verify(results, a, b, epilogue=None, *, options=None, on_gpu=False, most_unknown=0.01, **inputs):
    """Compares what a call returned with the reference, and gives the reference's values."""
    results = results if isinstance(results, tuple) else (results,)
    accuracy = NARROW_ACCURACY if all(result.dtype.itemsize <= 2 for result in results) else F32_ACCURACY
    accuracy = LIBM_ACCURACY if (options or {}).get("precise") else accuracy
    values = evaluate(a, b, epilogue, options=options, on_gpu=on_gpu, accuracy=accuracy, **inputs)
    for index, (result, value) in enumerate(zip(results, values, strict=True)):
        assert_within(result, value, label=f"output {index}", most_unknown=most_unknown)
    return values


def why_wgmma_may_decline(plan, a, b, options, offsets):
    """Every kind of product that Hopper leaves to mma.sync, and whether the plan is of that kind."""
    a_bytes, weights = dense(a).dtype.itemsize, b.values if isinstance(b, epigemm.Scaled) else b
    narrow = isinstance(weights, epigemm.Int4) or weights.dtype.itemsize < a_bytes
    dropped = [
        str(kernel["dropped"]) for kernel in json.loads(plan.explain("json"))["candidates"] if "wgmma" in kernel["name"]
    ]
    return {
        "f32 without tf32": a_bytes == 4 and not options.get("tf32"),
        "narrow weights against f32": narrow and a_bytes == 4,
        "zero points against an 8-bit a": a_bytes == 1 and isinstance(b, epigemm.Scaled) and b.zero is not None,
        "narrow weights in groups along K": narrow and offsets is not None and len(b.shape) == 2,
        "narrow weights, whose tiles are swapped, under a reduction": narrow
        and any("whole blocks" in why for why in dropped),
        "more batch axes than TMA has, beside a gate's parts": max(len(a.shape), len(b.shape)) >= 5,
    }


def plan_on_main_family(device, a, b, *epilogue, options, **settings):
    """Products as small as a test's are quickest with mma.sync, which the older targets cover; Hopper's need wgmma."""
    options = options or {}
    if device.target != "sm_90a" or {"allow", "deny"} & set(options):
        return device.plan(a, b, *epilogue, options=options, **settings)
    try:
        return device.plan(a, b, *epilogue, options={"allow": "wgmma", **options}, **settings)
    except epigemm.Error as error:
        if "leave no kernel" not in str(error):
            raise
    plan = device.plan(a, b, *epilogue, options=options, **settings)
    reasons = why_wgmma_may_decline(
        plan, first_part(copied(a)), first_part(copied(b)), options, settings.get("offsets")
    )
    assert any(reasons.values()), f"no wgmma kernel takes this product, which is none of: {'; '.join(reasons)}"
    return plan


def check(
    device,
    a,
    b,
    epilogue=None,
    *,
    plan=None,
    out=None,
    out_dtype=None,
    options=None,
    most_unknown=0.01,
    shares=None,
    **inputs,
):
    """Runs a call on the device, checks its outputs' types, shapes and elements, and returns them.

    A `plan` made from the same epilogue and options is run in place of a new one. The list `shares` gets the share of
    each output's elements that the reference leaves undecided.
    """
    # An output may overwrite an input.
    before = {name: copy.copy(value) for name, value in inputs.items() if value is not None}
    plan = plan or plan_on_main_family(device, a, b, epilogue, out=out, out_dtype=out_dtype, options=options, **inputs)
    returned = device.run(plan, a, b, out=out, **inputs)
    a, b = copied(a), copied(b)
    values = verify(
        returned, a, b, epilogue, options=options, on_gpu=device.is_gpu, most_unknown=most_unknown, **before
    )
    if shares is not None:
        shares += [np.sum(value.unknown) / value.low.size for value in values if value.low.size]
    results = returned if isinstance(returned, tuple) else (returned,)
    buffers = out if isinstance(out, tuple) else (out,) * len(results)
    for result, value, buffer in zip(results, values, buffers, strict=True):
        assert buffer is not None or TYPE_NAMES[result.dtype] in allowed_types(value, a, out_dtype), result.dtype
    return returned
