"""What `Gemm` and `GroupedGemm` share: the constructor, the settings, and their plans."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar

import epigemm

from .. import Error
from .._arrays import gpu as _gpu
from . import _tiles, swizzle
from ._devices import capability, default_gpu, target_for
from ._elements import library_type
from ._enums import DataType, LayoutType, MathOperation, OpcodeClass
from ._functions import identity, leaky_relu
from ._launch import Arguments, Launch
from ._operation import Operation, Recipe, Scalars, is_integer
from ._tensor import Tensor, checked_layout, layout_of
from ._tiles import TileDescription
from ._visitor import Visitor
from .epilogue import get_activation_epilogue, get_activations

Wish = TileDescription | Mapping[str, Any] | None

_MAX_PLANS = 1024
_DEFAULT_SLOPE = 0.2


def _setting(kind: str, name: str, from_tensor: Any, own: Any, generic: Any) -> Any:
    if from_tensor is not None and own is not None:
        raise Error(f"give either the tensor {name} or {kind}_{name}, not both")
    for choice in (from_tensor, own, generic):
        if choice is not None:
            return choice
    raise Error(f"the {kind} of {name} is unknown: give the tensor {name}, {kind}_{name} or {kind}")


def regrouped(array: Any, batch: tuple[int, ...]) -> Any:
    """CUTLASS multiplies all leading axes into one count, so (6, M, K) goes with a batch of (2, 3)."""
    own, matrix = tuple(array.shape[:-2]), tuple(array.shape[-2:])
    if not own or own == batch:
        return array
    count = math.prod(own)
    return (
        array.reshape(batch + matrix) if count == math.prod(batch) else array.reshape(matrix) if count == 1 else array
    )


def require_matrix(name: str, array: Any) -> None:
    if array is None:
        raise Error(f"{name} is missing: pass it to run or to the constructor")
    if len(getattr(array, "shape", ())) < 2 or isinstance(array, Tensor):
        raise Error(f"{name} must be an array with two axes or more, not {type(array).__name__} {array!r:.60}")


def print_plan(plan: epigemm.Plan) -> None:
    print(plan.explain() if plan.kernel.startswith("cpu") else plan.source)


class Settings:
    _grouped: ClassVar[bool] = False

    def __init__(
        self,
        A: Any = None,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        alpha: Any = 1.0,
        beta: Any = 0.0,
        element_accumulator: Any = None,
        element: Any = None,
        layout: LayoutType | None = None,
        element_A: Any = None,
        element_B: Any = None,
        element_C: Any = None,
        element_D: Any = None,
        layout_A: LayoutType | None = None,
        layout_B: LayoutType | None = None,
        layout_C: LayoutType | None = None,
        cc: int | None = None,
        kernel_cc: int | None = None,
    ) -> None:
        self.A, self.B, self.C, self.D, self.alpha, self.beta = A, B, C, D, alpha, beta
        tensors = {name: Tensor(x) for name, x in zip("ABCD", (A, B, C, D), strict=True) if x is not None}
        self._elements: dict[str, DataType] = {}
        for name, own in zip("ABCD", (element_A, element_B, element_C, element_D), strict=True):
            found = tensors[name].element if name in tensors else None
            self._elements[name] = library_type(_setting("element", name, found, own, element))
        self._layouts: dict[str, LayoutType] = {}
        for name, own in zip("ABC", (layout_A, layout_B, layout_C), strict=True):
            order = layout_of(tensors[name]) if name in tensors else None
            generic = layout_of(tensors["D"]) if name == "C" and layout is None and D is not None else layout
            self._layouts[name] = checked_layout(_setting("layout", name, order, own, generic))
        self._layouts["D"] = self._layouts["C"]
        if element_accumulator is not None:
            library_type(element_accumulator)
        self._operands = (tensors["A"], tensors["B"]) if "A" in tensors and "B" in tensors else None

        self.cc = capability() if cc is None else cc
        self.current_cc = self.cc if kernel_cc is None else kernel_cc
        self._target = None if cc is None and kernel_cc is None else target_for(self.current_cc)
        self.opclass = OpcodeClass.TensorOp
        self.math_operation = MathOperation.multiply_add
        self.swizzling_functor = swizzle.IdentitySwizzle1
        self._tile = TileDescription()
        self._activation: Callable[..., Any] = identity
        self._slope: float | None = None
        self._visitor: Visitor | None = None
        self._plans: dict[Hashable, tuple[epigemm.Plan, tuple[Tensor, Tensor]]] = {}

    def activations(self) -> list[Callable[..., Any]]:
        return get_activations()

    @property
    def activation(self) -> Any:
        """A name, one of `activations()`, or a pair of leaky_relu and its slope. Setting it removes a visitor."""
        return self._activation

    @activation.setter
    def activation(self, choice: Any) -> None:
        name, *parameters = choice if isinstance(choice, (tuple, list)) and choice else (choice,)
        function = get_activation_epilogue(name)
        if len(parameters) > (function is leaky_relu):
            raise Error(f"{choice!r} has too many parameters: only leaky_relu takes one, its slope")
        self._slope = float(parameters[0]) if parameters else _DEFAULT_SLOPE if function is leaky_relu else None
        self._activation, self._visitor = function, None

    epilogue_functor = activation

    @property
    def tile_description(self) -> Any:
        """A TileDescription. A dict may be assigned too, and changes the entries that it has."""
        return self._tile

    @tile_description.setter
    def tile_description(self, wish: Wish) -> None:
        self._tile = TileDescription() if wish is None else _tiles.updated(self._tile, wish)

    def tile_descriptions(self) -> list[TileDescription]:
        """The GPU's kernels for a large product, best first. Without a GPU there is one, which changes nothing."""
        if default_gpu() is None:
            tiles = [_tiles.placeholder()]
        else:
            recipe = self._recipe(TileDescription())._replace(visitor=None, wanted=())
            large = dataclasses.replace(self.construct(), _recipe=recipe, _operands=None)
            described = map(_tiles.describe, large._example_plan(self._target_on(default_gpu())).candidates)
            tiles = list({repr(tile): tile for tile in described}.values())
        for tile in tiles:
            tile.math_instruction.opcode_class = self.opclass
        return tiles

    def construct(
        self,
        tile_description: Wish = None,
        alignment_A: int | None = None,
        alignment_B: int | None = None,
        alignment_C: int | None = None,
    ) -> Operation:
        """The present settings, for `emit.pytorch`. Alignment comes from the arrays, so those three are unused."""
        tile = _tiles.updated(self._tile, tile_description)
        return Operation(tile, self._recipe(tile), self._elements, self._layouts, self._operands, self._grouped)

    def compile(
        self,
        tile_description: Wish = None,
        alignment_A: int | None = None,
        alignment_B: int | None = None,
        alignment_C: int | None = None,
        print_module: bool = False,
    ) -> Operation:
        """Like `construct`, and keeps the tile for later runs. Kernels depend on N, so they wait until it is known."""
        operation = self.construct(tile_description)
        if print_module or self._operands is not None or self._visitor is not None:
            plan = operation._example_plan(self._target_on(default_gpu()))
            if print_module:
                print_plan(plan)
        self.tile_description = operation.tile_description
        return operation

    def _target_on(self, gpu: int | None) -> str:
        return "cpu" if gpu is None else self._target or _gpu.target(gpu)

    def _recipe(self, tile: TileDescription) -> Recipe:
        fast_schedule = tile.kernel_schedule is not None and tile.kernel_schedule.name.endswith("FastAccum")
        fast_accum = fast_schedule or self.math_operation is MathOperation.multiply_add_fast_accum
        wanted = _tiles.wishes(tile, self.swizzling_functor is swizzle.ThreadblockSwizzleStreamK)
        return Recipe(self._activation.__name__, self._slope, self._visitor, fast_accum, wanted)

    def _prepare(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], stream: int | None) -> Launch:
        launch = Launch(inputs, outputs, stream)
        recipe = self._recipe(self._tile)
        key = recipe, launch.signature()
        if (known := self._plans.get(key)) is None:
            others = dict(launch.inputs)
            a, b = others.pop("a"), others.pop("b")
            if recipe.visitor:
                epilogue: object = recipe.visitor._epilogue(others, launch.outputs)
            elif isinstance(b, list):
                epilogue = recipe.text_for_parts("beta" in others, [part.shape[1] for part in b])
            else:
                epilogue = recipe.linear_text("beta" in others)
            plan = recipe.plan(self._target_on(launch.gpu), a, b, epilogue, launch.outputs, others)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            known = self._plans[key] = plan, (Tensor(a), Tensor(b[0] if isinstance(b, list) else b))
        launch.plan, self._operands = known
        return launch

    def _scalars(self, alpha: Any, beta: Any) -> Scalars:
        alpha, beta = float(self.alpha if alpha is None else alpha), float(self.beta if beta is None else beta)
        return Scalars(alpha, beta if beta != 0 and self._elements["C"] is not DataType.void else None)

    def _prepare_linear(self, A: Any, B: Any, C: Any, D: Any, scalars: Scalars, stream: int | None) -> Launch:
        for name, array in (("A", A), ("B", B), ("D", D)):
            require_matrix(name, array)
        batch = tuple(D.shape[:-2])
        inputs = {"a": regrouped(A, batch), "b": regrouped(B, batch), **scalars.for_operands(is_integer(A.dtype))}
        if scalars.beta is not None:
            if C is None:
                raise Error("C is missing, and beta is not 0: pass it to run or to the constructor")
            inputs["C"] = regrouped(C, batch)
        return self._prepare(inputs, {"D": D}, stream)

    def _start(self, arguments: Arguments, sync: bool, print_module: bool) -> Arguments:
        if print_module:
            for plan in dict.fromkeys(arguments.plans):
                print_plan(plan)
        arguments._run()
        if sync:
            arguments.sync()
        return arguments
