"""The sizes of a model and its input, in terms that suit every family."""

from typing import NamedTuple


class Sizes(NamedTuple):
    width: int
    inner: int
    heads: int
    kv_heads: int
    """Ignored by the families that do not share keys between heads."""
    layers: int
    batch: int
    length: int
    """For ViT, the patches of a square image. The class token comes on top."""
    head: int | None = None
    """The width of a head, for the families that let it differ from width / heads."""
    experts: int = 4
    """Ignored by the families that have none."""
    words: int | None = None
    """Of the language head, for a workload with a loss."""


TINY = Sizes(width=64, inner=96, heads=4, kv_heads=2, layers=1, batch=2, length=16)
