"""Runs functions through torch.compile, and reads from the generated code what computed them."""

import copy
import functools
import operator
import re

import pytest

torch = pytest.importorskip("torch")

from torch._inductor.compile_fx import compile_fx  # noqa: E402
from torch._inductor.fx_passes.post_grad import view_to_reshape  # noqa: E402
from torch._inductor.utils import run_and_get_code  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402

import epigemm._torch.backend  # noqa: E402
from epigemm._problem import Problem  # noqa: E402
from epigemm._torch.fusion import nodes  # noqa: E402
from epigemm._torch.fusion.estimate import question_of  # noqa: E402
from epigemm._torch.shapes import hint  # noqa: E402

FORCE = {"epigemm.force": True}
PLACES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])]

# Inductor otherwise builds and runs a probe for each of the CPU's instruction sets.
QUICK_ENVIRONMENT = {"TORCHINDUCTOR_VEC_ISA_OK": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}

_OUR_CALL = re.compile(r"= torch\.ops\.epigemm\.gemm\.no_grad\(.*'(epigemm problem .*)'\)")
_OTHER_PRODUCT = re.compile(
    r"extern_kernels\.\w*mm\w*\(|= torch\.ops\.(aten\._?\w*mm|mkldnn)|triton_tem_|cpp_fused\w*gemm"
)
_INDUCTOR_KERNEL = re.compile(r"^(\w+) = async_compile\.", re.MULTILINE)


class Code:
    def __init__(self, modules):
        self.text = "\n".join(re.sub(r"^\s*#.*$", "", module, flags=re.MULTILINE) for module in modules)
        self.specs = [Problem.parse(text).declaration for text in _OUR_CALL.findall(self.text)]
        self.epilogues = [spec.epilogue for spec in self.specs]
        self.products = sum(len(spec.b) for spec in self.specs)
        self.other_products = _OTHER_PRODUCT.findall(self.text)
        self.kernels = _INDUCTOR_KERNEL.findall(self.text)

    def assert_ours(self, count, kernels=False):
        """`count` products in our operator, no other product, and unless `kernels` nothing else at all."""
        assert (self.products, self.other_products) == (count, []), self.text
        assert kernels or not self.kernels, self.text


def random(*shape, place="cpu", dtype=torch.bfloat16, scale=1.0):
    return (torch.randn(shape) * scale).to(place, dtype)


def widened(values):
    def widen(x):
        return x.detach().cpu().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x.cpu()

    return tree_map_only(torch.Tensor, widen, values)


def assert_close(got, wanted, tolerance):
    """Every element, against float64, relative to itself and to its tensor's typical size."""
    for x, exact in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
        exact = exact.detach().double()
        typical = exact.nan_to_num(0, 0, 0).square().mean().sqrt().item() if exact.numel() else 0
        torch.testing.assert_close(x.detach().cpu().double(), exact, rtol=tolerance, atol=tolerance * typical + 1e-6)


def run(function, *arguments):
    result, modules = run_and_get_code(function, *arguments)
    return result, Code(modules)


def check(function, *arguments, options=FORCE, tolerance=2**-7, reference=None, **settings):
    """Compiles, and compares values with float64, and types and strides with eager."""
    with torch.no_grad():
        compiled = torch.compile(function, backend="epigemm", options=options, fullgraph=True, **settings)
        got, code = run(compiled, *arguments)
        assert_close(got, (reference or function)(*widened(arguments)), tolerance)
        if reference is None:
            eager = tree_leaves(function(*arguments))
            assert [(x.dtype, x.stride()) for x in tree_leaves(got)] == [(x.dtype, x.stride()) for x in eager]
    return code


def training_step(model, loss, *arguments):
    model.zero_grad()
    value = loss(model, *arguments)
    value.backward()
    return value, [parameter.grad for parameter in model.parameters() if parameter.grad is not None]


def check_training(model, loss, *arguments, tolerance, options=FORCE):
    exact = training_step(copy.deepcopy(model).cpu().double(), loss, *widened(arguments))
    compiled = torch.compile(model, backend="epigemm", options=options)
    got, code = run(training_step, compiled, loss, *arguments)
    assert_close(got, exact, tolerance)
    return code


class FusedGraph:
    epilogues: list
    products: int
    operand_types: list
    launches: int
    """Of our calls, on a Hopper GPU."""
    other_products: list
    other_sizes: list
    """The elements of each value that Inductor would compute."""
    wide_norms: int

    def __init__(self, graph):
        self.calls = graph.find_nodes(op="call_function", target=torch.ops.epigemm.gemm.default)
        declarations = [Problem.parse(call.args[-1]).declaration for call in self.calls]
        self.epilogues = [declaration.epilogue for declaration in declarations]
        self.products = sum(len(declaration.b) for declaration in declarations)
        self.operand_types = [call.args[0][0].meta["val"].dtype for call in self.calls]
        self.other_products = [node for node in graph.nodes if re.match(r"aten\.\w*mm", str(node.target))]
        computed = [node for node in graph.nodes if nodes.is_fusible(node) and nodes.is_tensor(node)]
        self.other_sizes = [hint(node.meta["val"].numel()) for node in computed]
        roots = (node for node in computed if nodes.name_of(node) == "rsqrt")
        self.wide_norms = sum(not nodes.is_marked(node, nodes.Mark.ROW_FACTOR) for node in roots)

    @property
    def launches(self):
        return sum(problem.estimate(layouts, "sm_90a").launches for problem, layouts in map(question_of, self.calls))


class WithoutCodegen:
    """A compiler with Inductor's decompositions and partitioner and our passes, which then runs the graphs in eager.

    That spares Inductor's slow C++ compiler. While `fused` is false, the same graphs run as they were before our pass.
    """

    def __init__(self, force=True):
        self.force = force
        self.fused = True
        self.graphs = []

    def __getattr__(self, name):
        """What `FusedGraph` has, over all the graphs."""
        if name not in FusedGraph.__annotations__:
            raise AttributeError(name)
        return functools.reduce(operator.add, (getattr(graph, name) for graph in self.graphs))

    def __call__(self, module, inputs):
        settings = epigemm._torch.backend._settings({"force": self.force}, {})
        with torch._functorch.config.patch(enable_autograd_cache=False):
            return compile_fx(module, inputs, inner_compile=self._fuse, config_patches=settings)

    def _fuse(self, module, inputs, **_):
        view_to_reshape(module)
        unfused = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
        torch._inductor.config.post_grad_custom_pre_pass(module.graph)
        module.recompile()
        self.graphs.append(FusedGraph(module.graph))

        def call(arguments):
            with torch.no_grad():
                return (module if self.fused else unfused)(*arguments)

        call._boxed_call = True
        return call

    def compile(self, function, **settings):
        return torch.compile(function, backend=self, fullgraph=True, **settings)
