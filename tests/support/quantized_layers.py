"""What a quantised layer should give, from a round-to-nearest quantiser that shares nothing with ours."""

import pytest

import nibbles

torch = pytest.importorskip("torch")

LARGEST = {"e4m3": 448, "i8": 127, "i4": 7}

# The weights' type and block, and the activations'. A block of None is a whole row.
SCHEMES = {
    "fp8": ("e4m3", (1, None), "e4m3", None),
    "fp8-block": ("e4m3", (128, 128), "e4m3", 128),
    "w8a8": ("i8", (1, None), "i8", None),
    "w4a8": ("i4", (1, 128), "i8", None),
    "w8a16": ("i8", (1, None), None, None),
    "fp8-weights": ("e4m3", (1, None), None, None),
    "w4a16": ("u4", (1, 128), None, None),
    "mxfp4": ("e2m1", (1, 32), None, None),
    "nvfp4": ("e2m1", (1, 16), None, None),
    "nf4": ("nf4", (1, 64), None, None),
}


def rounded_to(x, dtype, scale):
    codes = x / scale
    if dtype == "e4m3":
        return codes.clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
    return codes.round().clamp(-128, 127) * scale


def _rounded_rows(x, dtype):
    if dtype == "u4":
        low, high = x.amin(-1, keepdim=True).clamp(max=0), x.amax(-1, keepdim=True).clamp(min=0)
        scale = (high - low) / 15
        zero = (-low / scale).round()
        return (((x / scale).round() + zero).clamp(0, 15) - zero) * scale
    return rounded_to(x, dtype, x.abs().amax(-1, keepdim=True).clamp(min=1e-30) / LARGEST[dtype])


def round_to_nearest(x, dtype, block):
    x, (rows, columns) = x.detach().cpu().float(), block
    matrix, result = x.reshape(-1, x.shape[-1]), []
    for part in matrix.split(columns or x.shape[-1], -1):
        blocks = [part] if rows == 1 else [each.reshape(1, -1) for each in part.split(rows)]
        result.append(torch.cat([_rounded_rows(each, dtype).reshape(-1, part.shape[-1]) for each in blocks]))
    return torch.cat(result, -1).reshape(x.shape).double()


def rounded_weight(weight, scheme):
    dtype, block, *_ = SCHEMES[scheme]
    if dtype not in ("e2m1", "nf4"):
        return round_to_nearest(weight, dtype, block)
    values, result = torch.from_numpy(nibbles.VALUES[dtype]), []
    for part in weight.split(block[1], -1):
        scale = part.abs().amax(-1, keepdim=True)
        if scheme == "mxfp4":  # the maximum is first rounded to one bit of mantissa
            scale = (scale / 0.875).log2().floor().exp2() / 4
        elif scheme == "nvfp4":
            scale = rounded_to(scale / 6, "e4m3", weight.abs().max() / (6 * 448))
        result.append(values[nibbles.nearest_codes((part / scale).nan_to_num(), dtype)] * scale)
    return torch.cat(result, -1).double()


def as_multiplied(x, scheme):
    """The activations that the product sees."""
    *_, dtype, block = SCHEMES[scheme]
    if dtype:
        return round_to_nearest(x, dtype, (1, block))
    return (x.bfloat16() if x.dtype == torch.float32 else x).detach().cpu().double()


def expected(layer, x):
    """In float64, from the weight that the layer stores."""
    y = as_multiplied(x, layer.scheme) @ layer.weight.dequantize().cpu().double().T
    return y if layer.bias is None else y + layer.bias.detach().cpu().double()


def relative_error(x, exact):
    exact = exact.detach().cpu().double()
    return ((x.detach().cpu().double() - exact).norm() / exact.norm()).item()


def assert_same_state(model, other):
    ours, theirs = model.state_dict(), other.state_dict()
    assert ours.keys() == theirs.keys()
    for name, x in ours.items():
        assert x.dtype == theirs[name].dtype, name
        assert torch.equal(x.cpu().flatten().view(torch.uint8), theirs[name].cpu().flatten().view(torch.uint8)), name
