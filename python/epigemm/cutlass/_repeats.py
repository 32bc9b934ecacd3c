"""The launches of a `GroupedGemm` whose PyTorch tensors are laid out as in an earlier run. The host sets the pace."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, cast

from .._arrays.imported import imported_torch
from .._call.binding import make_room
from ._launch import Launch

if TYPE_CHECKING:
    from torch import Tensor

Entry = Sequence[object]
"""A, B, C and D."""

_VECTOR_BYTES = 16


def _layout(x: "Tensor") -> Hashable:
    return x.dtype, x.shape, x.stride(), x.data_ptr() % _VECTOR_BYTES, x.get_device(), x.requires_grad


class Repeats:
    def __init__(self) -> None:
        self._known: dict[Hashable, dict[Hashable, Launch]] = {}
        """By the settings, and then the layouts. These launches hold no array."""

    def launches(
        self, settings: Hashable, entries: Iterable[Entry], stream: object, prepare: Callable[[Entry], Launch]
    ) -> list[Launch]:
        torch = imported_torch()
        plain = {type(None)} if torch is None else {type(None), torch.Tensor}
        if settings not in self._known:
            make_room(self._known)
        known, found = self._known.setdefault(settings, {}), []
        for entry in entries:
            if not plain.issuperset(map(type, entry)):
                found.append(prepare(entry))
                continue
            key = tuple([x if x is None else _layout(cast("Tensor", x)) for x in entry])
            if (earlier := known.get(key)) is not None:
                found.append(earlier.with_arrays(entry, stream))
                continue
            found.append(prepare(entry))
            if found[-1].takes_as_they_are(entry):
                make_room(known)
                known[key] = found[-1].with_arrays([None] * len(entry), None)
        return found
