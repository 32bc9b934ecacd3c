"""The sizes of `gemm`'s outputs under torch.compile are formulas of the arguments' sizes."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import epigemm


def whole(*shape):
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def compilations(text, reference, sizes):
    torch._dynamo.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda a, b: epigemm.gemm(a, b, text) + 1, backend=counter, dynamic=True, fullgraph=True)
    for m, n in sizes:
        a, b = whole(m, 7), whole(7, n)
        assert torch.equal(compiled(a, b), reference(a @ b) + 1)
    return counter.frame_count


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("accum[1:]", lambda x: x[1:]),
        ("accum[::3, 2:]", lambda x: x[::3, 2:]),
        ("accum[:12]", lambda x: x[:12]),
        ("concat([accum, accum[2:]], 0)", lambda x: torch.cat([x, x[2:]])),
        ("reshape(accum, (-1, 2))", lambda x: x.reshape(-1, 2)),
    ],
)
def test_one_graph_serves_all_sizes(text, reference):
    assert compilations(text, reference, [(9, 6), (20, 6), (11, 10)]) == 1


def test_a_size_that_the_epilogue_depends_on_is_guarded():
    text = "gate, up = chunk(accum, 2); return gate * up"
    assert compilations(text, lambda x: torch.mul(*x.chunk(2, -1)), [(9, 6), (20, 6), (11, 10)]) == 2


def test_sizes_may_depend_on_data():
    def kept(a, b, residual, text):
        return epigemm.gemm(a[a[:, 0] > 0], b, text, r=residual[a[:, 0] > 0])

    a, b, residual = whole(30, 7), whole(7, 6), whole(30, 6)
    compiled = torch.compile(kept, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert torch.equal(compiled(a, b, residual, "(accum + r)[1:]"), (a @ b + residual)[a[:, 0] > 0][1:])
        with pytest.raises(Exception, match="sizes that depend on data"):
            compiled(a, b, residual, "chunk(permute(accum + r, (1, 0)), 2)")
