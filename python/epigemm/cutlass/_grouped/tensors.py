"""Reading a run's tensors. Each attribute costs about a hundredth of a launch, so none is read twice or needlessly."""

import collections
import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, cast

from ..._arrays.imported import imported_torch, used_torch
from .costs import FEWEST_PACKED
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

    def __init__(self, tensors: list["Tensor"], count: int, gpu: int) -> None:
        self._all = [x.detach() for x in tensors] if any(map(_requires_grad, tensors)) else tensors
        self._shapes, self._dtypes = tuple(map(_shape, tensors)), tuple(map(_dtype, tensors))
        self._lists = [slice(start, start + count) for start in range(0, len(tensors), count)]
        self.lists = [self._all[each] for each in self._lists]
        self.count, self.gpu = count, gpu

    @classmethod
    def of(cls, lists: Sequence[Sequence[object]]) -> "Tensors | None":
        """None unless all are PyTorch's own tensors, on one device."""
        torch, given = imported_torch(), list(itertools.chain(*lists))
        if torch is None or not {torch.Tensor, torch.nn.Parameter}.issuperset(map(type, given)):
            return None
        gpus = set(map(torch.Tensor.get_device, given))
        return cls(cast("list[Tensor]", given), len(lists[0]), *gpus) if len(gpus) == 1 else None

    def may_join(self) -> bool:
        """A quick test, which spares most lists of separate tensors the reading of their places."""
        a, _, d, *_ = self.lists
        tensor = used_torch().Tensor
        if any(map(tensor.storage_offset, d)) or len(set(map(tensor.data_ptr, a))) < self.count:
            return True
        return self.count >= FEWEST_PACKED and any(
            max(collections.Counter(self._shapes[b_or_d]).values()) >= FEWEST_PACKED for b_or_d in self._lists[1:3]
        )

    def any_is_negated(self) -> bool:
        return any(map(used_torch().Tensor.is_neg, self._all))

    def places(self) -> Places:
        tensor, tensors = used_torch().Tensor, self._all
        return (
            tuple(map(tensor.stride, tensors)),
            tuple(map(tensor.storage_offset, tensors)),
            tuple(map(tensor.data_ptr, tensors)),
        )

    def key(self, places: Places) -> Hashable:
        return self.count, self._shapes, self._dtypes, places

    def entries(self, places: Places) -> list[Entry]:
        strides, offsets, addresses = places
        fields = map(tuple, self._shapes), strides, self._dtypes, offsets, addresses, map(_nbytes, self._all)
        matrices = list(map(Matrix._make, zip(*fields, strict=True)))
        return [Entry(*matrices[i :: self.count]) for i in range(self.count)]

    def keys_of_entries(self, with_layouts: bool) -> list[Hashable]:
        fields: list[Sequence[Hashable]] = [self._shapes, self._dtypes]
        if with_layouts:
            strides, _, addresses = self.places()
            fields += [strides, [address % _VECTOR_BYTES for address in addresses]]
        return list(zip(*[field[each] for field in fields for each in self._lists], strict=True))
