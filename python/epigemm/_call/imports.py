"""Acts when a module is imported, so that epigemm need not import it, nor be imported after it."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

_waiting: dict[str, Callable[[], object]] = {}


class _ThenAct(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader) -> None:
        self._spec, self._loader = spec, loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        if action := _waiting.pop(self._spec.name, None):
            action()


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader = _ThenAct(spec, spec.loader)
        return spec


_finder = _Finder()


def when_imported(name: str, action: Callable[[], object]) -> None:
    """Runs `action` as soon as the Python module `name` is there, which may be now or never."""
    if sys.modules.get(name) is not None:
        action()
        return
    _waiting[name] = action
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
