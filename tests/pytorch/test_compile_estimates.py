"""What the default setting takes on an H100. The tensors are fake ones on a GPU, so none is needed."""

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import config
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from epigemm._torch.fusion import estimate, graph_pass

M, N, K = 8192, 4096, 4096


@pytest.fixture
def is_taken(monkeypatch):
    def decide(function, *layouts):
        with FakeTensorMode():
            arguments = [torch.empty(shape, dtype=dtype, device="cuda:0") for dtype, *shape in layouts]
            graph = make_fx(function, select_decomp_table())(*arguments).graph
        with config.patch(joint_custom_post_pass=graph_pass.JointPass({}, False, None)):
            graph_pass.FusionPass({}, False, None)(graph)
        return any("epigemm" in str(node.target) for node in graph.nodes)

    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    return decide


def bare(x, w):
    return x @ w.T


def layer(x, w, bias):
    return F.gelu(F.linear(x, w, bias))


@pytest.fixture
def tf32():
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = before


@pytest.mark.usefixtures("tf32")
def test_a_fused_tf32_layer_is_taken(is_taken):
    x, w, bias = (torch.float32, M, K), (torch.float32, N, K), (torch.float32, N)
    assert is_taken(layer, x, w, bias)
    assert not is_taken(bare, x, w)


def test_a_bare_product_is_taken_only_where_cublas_is_clearly_slower(is_taken):
    def integers(x, w):
        return torch._int_mm(x, w.T)

    def fp8(x, w, rows, columns):
        return torch._scaled_mm(x, w.T, rows, columns, out_dtype=torch.bfloat16)

    assert not is_taken(bare, (torch.bfloat16, M, K), (torch.bfloat16, N, K))
    assert is_taken(bare, (torch.float32, M, K), (torch.float32, N, K))
    assert is_taken(integers, (torch.int8, M, K), (torch.int8, N, K))
    e4m3 = torch.float8_e4m3fn
    assert is_taken(fp8, (e4m3, M, K), (e4m3, N, K), (torch.float32, M, 1), (torch.float32, 1, N))


@pytest.mark.parametrize(("is_computed", "gathers"), [(False, True), (True, False)])
def test_rows_are_gathered_unless_inductor_computes_them_on_the_way(monkeypatch, is_computed, gathers):
    def experts(x, w, index, ends):
        return F.gelu(torch._grouped_mm(torch.index_select(x * 2 if is_computed else x, 0, index), w.mT, ends))

    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    shapes = (torch.bfloat16, 65536, 2048), (torch.bfloat16, 128, 768, 2048), (torch.int64, 65536), (torch.int32, 128)
    with FakeTensorMode():
        arguments = [torch.empty(shape, dtype=dtype) for dtype, *shape in shapes]
        graph = make_fx(experts, select_decomp_table())(*arguments).graph
    with config.patch(joint_custom_post_pass=graph_pass.JointPass({}, False, None)):
        graph_pass.FusionPass({}, False, None)(graph)
    (call,) = graph.find_nodes(op="call_function", target=torch.ops.epigemm.gemm.default)
    assert ("gathered" in call.args[-1]) == gathers
