"""Reading a run's tensors. Each attribute costs about a fiftieth of a launch, so none is read twice or needlessly."""

import collections
import operator
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, cast

from ..._arrays.imported import imported_torch, used_torch
from .costs import FEWEST_JOINED, FEWEST_PACKED
from .joins import Entry
from .matrices import Matrix

if TYPE_CHECKING:
    from torch import Tensor

_VECTOR_BYTES = 16
_shape, _dtype, _nbytes, _requires_grad = map(operator.attrgetter, ("shape", "dtype", "nbytes", "requires_grad"))

Places = tuple[tuple[tuple[int, ...], ...], tuple[int, ...], tuple[int, ...]]
"""The tensors' strides, their offsets and their addresses."""


class Tensors:
    """All of A, then of B, of D, and of C if it is read. The host's `gpu` is negative."""

    __slots__ = ("all", "count", "gpu", "kinds")

    def __init__(self, tensors: list["Tensor"], count: int, gpu: int) -> None:
        self.all = [x.detach() for x in tensors] if any(map(_requires_grad, tensors)) else tensors
        self.kinds = tuple(map(_shape, tensors)), tuple(map(_dtype, tensors)), count
        self.count, self.gpu = count, gpu

    def lists(self) -> list[list["Tensor"]]:
        return [self.all[start : start + self.count] for start in range(0, len(self.all), self.count)]

    def may_be_packed(self) -> bool:
        shapes, _, count = self.kinds
        b_and_d = shapes[count : 2 * count], shapes[2 * count : 3 * count]
        return any(max(collections.Counter(each).values()) >= FEWEST_PACKED for each in b_and_d)

    def may_be_views(self) -> bool:
        """A quick test, which spares most lists of separate tensors the reading of their places."""
        count = self.count
        if count < FEWEST_JOINED:
            return False
        tensor, a, d = used_torch().Tensor, self.all[:count], self.all[2 * count : 3 * count]
        return any(map(tensor.storage_offset, d)) or len(set(map(tensor.data_ptr, a))) < count

    def any_is_negated(self) -> bool:
        return any(map(used_torch().Tensor.is_neg, self.all))

    def places(self) -> Places:
        tensor, tensors = used_torch().Tensor, self.all
        return (
            tuple(map(tensor.stride, tensors)),
            tuple(map(tensor.storage_offset, tensors)),
            tuple(map(tensor.data_ptr, tensors)),
        )

    def entries(self, places: Places) -> list[Entry]:
        (shapes, dtypes, _), (strides, offsets, addresses) = self.kinds, places
        fields = map(tuple, shapes), strides, dtypes, offsets, addresses, map(_nbytes, self.all)
        matrices = list(map(Matrix._make, zip(*fields, strict=True)))
        return [Entry(*matrices[i :: self.count]) for i in range(self.count)]

    def keys_of_entries(self, with_layouts: bool) -> list[Hashable]:
        fields: list[Sequence[Hashable]] = [*self.kinds[:2]]
        if with_layouts:
            strides, _, addresses = self.places()
            fields += [strides, [address % _VECTOR_BYTES for address in addresses]]
        starts = range(0, len(self.all), self.count)
        return list(zip(*[field[start : start + self.count] for field in fields for start in starts], strict=True))


def tensors_of(given: list[object], count: int) -> Tensors | None:
    """None unless all are PyTorch's own tensors, on one device."""
    torch = imported_torch()
    if torch is None or not {torch.Tensor, torch.nn.Parameter}.issuperset(map(type, given)):
        return None
    gpus = set(map(torch.Tensor.get_device, given))
    return Tensors(cast("list[Tensor]", given), count, *gpus) if len(gpus) == 1 else None
