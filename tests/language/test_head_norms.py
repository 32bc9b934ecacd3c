"""A reduction over each head, followed by a rotation that takes the head apart, is one stage."""

import numpy as np
import pytest

import epigemm
import reference

NORMS = {
    "rms": "r = rsqrt(mean(h * h, dim=-1, keepdim=True) + 1e-6); n = h * r * gain",
    "layer": "c = h - mean(h, dim=-1, keepdim=True); r = rsqrt(mean(c * c, dim=-1, keepdim=True) + 1e-6)\n"
    "n = c * r * gain + 1",
}
ROTATIONS = {
    "halves": "D = n * cos + concat([-n[..., {half}:], n[..., :{half}]], -1) * sin",
    "pairs": "D = n * cos + reshape(stack([-n[..., 1::2], n[..., 0::2]], -1), (-1, {heads}, {head})) * sin",
    "joined": "x, y = chunk(n, 2); D = concat([x * cos[..., :{half}] - y, y * sin[..., {half}:] + x], -1)",
    "partial": "x, y = chunk(n[..., :{half}], 2)\n"
    "D = concat([n[..., :{half}] * cos[..., :{half}] + concat([-y, x], -1) * sin[..., :{half}], n[..., {half}:]], -1)",
}


def check(device, rows, head, norm, rotation, outputs="D", heads=3, k=64, allow=None, factor="1", **inputs):
    generator = np.random.default_rng(head)
    a, b = (generator.integers(-2, 3, (size, k)).astype(np.float16) for size in (rows, heads * head))
    cos, sin = generator.uniform(-1, 1, (2, rows, 1, head)).astype(np.float16)
    lines = [f"h = reshape(accum * {factor}, (-1, {heads}, {head}))", NORMS[norm], ROTATIONS[rotation]]
    text = "\n".join([*lines, f"return {outputs}"]).format(half=head // 2, head=head, heads=heads)
    gain = generator.uniform(1, 2, head).astype(np.float32)
    reference.check(device, a, b.T, text, options=allow and {"allow": allow}, gain=gain, cos=cos, sin=sin, **inputs)
    assert device.last_plan.launches == 1, device.last_plan.explain()
    device.assert_family()


@pytest.mark.parametrize("head", [64, 128, 256])
@pytest.mark.parametrize("rotation", ROTATIONS)
def test_a_norm_and_a_rotation_are_one_launch(device, rotation, head):
    check(device, 70, head, "rms", rotation)


@pytest.mark.parametrize("outputs", ["D", "D, r", "n, D", "accum, r, D", "D, argmax(h, dim=-1)"])
@pytest.mark.parametrize(("norm", "rotation"), [("layer", "halves"), ("rms", "pairs")])
def test_what_training_saves_comes_from_the_same_launch(device, norm, rotation, outputs):
    check(device, 70, 64, norm, rotation, outputs)


def test_after_partial_sums(device):
    parts = np.random.default_rng(0).uniform(1, 2, (20, 64)).astype(np.float32)
    check(device, 20, 128, "rms", "halves", factor="rsqrt(sum(parts, dim=-1, keepdim=True))", parts=parts)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("kernel", ["_single_swapped$", "_shared_swapped_split2"])
@pytest.mark.parametrize(
    ("head", "norm", "rotation"),
    [(32, "rms", "halves"), (64, "layer", "halves"), (64, "rms", "pairs"), (128, "rms", "halves")],
)
def test_few_rows_take_swapped_tiles(device, head, norm, rotation, kernel):
    check(device, 13, head, norm, rotation, "D, r, n", heads=5, k=512, allow=kernel)


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("rows", [16, 4096])
def test_a_layers_kernel_spills_nothing(rows):
    shapes = {"a": (rows, 4096), "b": (4096, 4096), "gain": 128, "cos": (rows, 1, 128), "sin": (rows, 1, 128)}
    arrays = {name: np.zeros(shape, np.float16) for name, shape in shapes.items()}
    scaled = "h = reshape(accum * rsqrt(sum(parts, dim=-1, keepdim=True)), (-1, 32, 128))"
    text = "\n".join([scaled, NORMS["rms"], ROTATIONS["halves"].format(half=64)])
    parts = np.zeros((rows, 32), np.float32)
    plan = epigemm.plan(arrays.pop("a"), arrays.pop("b").T, text, parts=parts, options={"target": "sm_90a"}, **arrays)
    assert ("swapped" in plan.kernel) == (rows == 16)
    assert "0 bytes stack frame, 0 bytes spill stores" in plan.explain("json")
