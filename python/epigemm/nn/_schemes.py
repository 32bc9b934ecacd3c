"""The ways to quantise a layer, and the record that says which one a stored weight has."""

import json
from typing import NamedTuple

from .._arrays.nibbles import NIBBLE_TYPES
from .._native import Error

_RECORD_VERSION = 1
_OPTIONAL_FIELDS = ("tensor_scale", "powers_of_two")
"""A record has these only where they are true, so that the other schemes' records keep their bytes."""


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
    tensor_scale: bool = False
    """One more scale, for the whole weight, gives scales of e4m3 their range. The epilogue applies it."""
    powers_of_two: bool = False
    """The scales of the activations' blocks are rounded up to these."""

    @property
    def has_zero(self) -> bool:
        return self.weights[0] == "u"

    @property
    def is_packed(self) -> bool:
        return self.weights in NIBBLE_TYPES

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
    "fp8-weights": Scheme("e4m3"),
    "w4a16": Scheme("u4", (1, 128), scales=None),
    "mxfp4": Scheme("e2m1", (1, 32), scales="e8m0"),
    "nvfp4": Scheme("e2m1", (1, 16), scales="e4m3", tensor_scale=True),
    "nf4": Scheme("nf4", (1, 64), scales=None),
}


def scheme_of(scheme: str | Scheme) -> Scheme:
    if isinstance(scheme, Scheme):
        return scheme
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise Error(f"there is no scheme {scheme!r}; the schemes are {', '.join(SCHEMES)}")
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
    if scheme.powers_of_two:
        activations += " with powers of two for scales"
    weights = f"{'reordered ' if scheme.reordered else ''}{scheme.weights} weights in blocks of {rows}x{columns or 'K'}"
    if scheme.scales not in ("f32", None):
        weights += f" with {scheme.scales} scales"
    if scheme.tensor_scale:
        weights += " and one for the tensor"
    return f"{weights}, {activations}"


def record_of(scheme: Scheme, shape: tuple[int, ...]) -> bytes:
    fields = {name: x for name, x in scheme._asdict().items() if x or name not in _OPTIONAL_FIELDS}
    return json.dumps({"version": _RECORD_VERSION, "shape": shape, **fields}).encode()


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
