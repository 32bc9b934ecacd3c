"""The ways to quantise a layer, and the record that says which one a stored weight has."""

import json
from typing import NamedTuple

from .._native import Error

_RECORD_VERSION = 1


class Scheme(NamedTuple):
    weights: str
    """Their type. An unsigned one has zero points."""
    block: tuple[int, int | None] = (1, None)
    """The rows and columns of [N, K] that share a scale. None is all of K."""
    scales: str | None = "f32"
    """Their type. With None a weight has any, and quantising takes the activations', which is fastest."""
    activations: str | None = None
    """What they are quantised to. With None they have 16 bits."""
    activation_block: int | None = None
    """The elements of a row that share a scale. None is all of K."""
    static: bool = False
    """The activations have one scale, which is stored."""
    reordered: bool = False
    """The weight's columns are stored in another order than the activations have."""

    @property
    def has_zero(self) -> bool:
        return self.weights[0] == "u"

    @property
    def is_packed(self) -> bool:
        return self.weights[1:] == "4"

    @property
    def scales_the_sums(self) -> bool:
        """Whether the epilogue applies the weight's scales, which then cost the main loop nothing."""
        return self.block == (1, None) and not self.has_zero


SCHEMES = {
    "fp8": Scheme("e4m3", activations="e4m3"),
    "fp8-block": Scheme("e4m3", (128, 128), activations="e4m3", activation_block=128),
    "w8a8": Scheme("i8", activations="i8"),
    "w4a8": Scheme("i4", (1, 128), activations="i8"),
    "w8a16": Scheme("i8"),
    "w4a16": Scheme("u4", (1, 128), scales=None),
}

_NO_KERNELS = {
    "fp8-weights": "FP8 weights against 16-bit activations",
    "mxfp4": "e2m1 weights with e8m0 scales",
    "nvfp4": "e2m1 weights in groups of 16",
    "nf4": "NF4 weights",
}


def scheme_of(scheme: str | Scheme) -> Scheme:
    if isinstance(scheme, Scheme):
        return scheme
    if not isinstance(scheme, str) or scheme not in SCHEMES | _NO_KERNELS:
        raise Error(f"there is no scheme {scheme!r}; the schemes are {', '.join(SCHEMES)}")
    if scheme in _NO_KERNELS:
        raise Error(
            f"the scheme {scheme!r} is not supported, since no kernel reads {_NO_KERNELS[scheme]}; "
            f"the schemes are {', '.join(SCHEMES)}"
        )
    return SCHEMES[scheme]


def name_of(scheme: Scheme) -> str:
    """A checkpoint's scheme may be none of the table's, and is then described."""
    for name, known in SCHEMES.items():
        if scheme == known:
            return name
    rows, columns = scheme.block
    activations = f"{'static ' if scheme.static else ''}{scheme.activations or '16-bit'} activations"
    if scheme.activation_block:
        activations += f" in blocks of {scheme.activation_block}"
    weights = f"{'reordered ' if scheme.reordered else ''}{scheme.weights} weights in blocks of {rows}x{columns or 'K'}"
    return f"{weights}, {activations}"


def record_of(scheme: Scheme, shape: tuple[int, ...]) -> bytes:
    return json.dumps({"version": _RECORD_VERSION, "shape": shape, **scheme._asdict()}).encode()


def parse_record(record: bytes) -> tuple[Scheme, tuple[int, ...]]:
    try:
        fields = json.loads(record)
        version = fields.pop("version")
        if version == _RECORD_VERSION:
            shape, block = tuple(fields.pop("shape")), tuple(fields.pop("block"))
            return Scheme(block=block, **fields), shape
    except (ValueError, TypeError, KeyError, AttributeError):
        raise Error(f"the format record of a quantised weight is damaged: {record[:80]!r}") from None
    raise Error(
        f"a quantised weight is stored in version {version} of the format, "
        f"but this release of epigemm reads version {_RECORD_VERSION}"
    )
