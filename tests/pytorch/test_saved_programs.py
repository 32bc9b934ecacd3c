"""torch.export, its saved programs, and AOTInductor's packages."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import epigemm
from compiling import PLACES
from devices import BUILD
from layers import K, Layers, assert_matches, rows

torch = pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
# Written by PyTorch 2.11: torch.export.save(exported(Layers()), path), without the nodes' stack traces.
VERSION_1 = ROOT / "tests/fixtures/programs/layers.1.pt2"

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def exported(model, place="cpu", **settings):
    return torch.export.export(
        model, (rows(6, place),), dynamic_shapes=({0: torch.export.Dim("m", min=2)},), **settings
    )


def problems(program):
    return [node.args[2] for node in program.graph.nodes if str(node.target).startswith("epigemm.")]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_serves_every_m_and_has_gradients(strict):
    model = Layers()
    program = exported(model, strict=strict)
    assert len(problems(program)) == 7 and all("dynamic" in text for text in problems(program))
    for module in (program.module(), program.run_decompositions().module()):
        for x in (rows(2), rows(37)):
            outputs, exact = module(x), model.exact(x)
            assert_matches(outputs, exact)
            ours = torch.autograd.grad(sum(y.sum() for y in outputs[1:5]), [module.weight, module.bias])
            torch.testing.assert_close(
                ours, torch.autograd.grad(sum(y.sum() for y in exact[1:5]), [*model.parameters()])
            )


def test_a_static_program_keeps_its_own_kernels():
    model = Layers()
    program = torch.export.export(model, (rows(6),))
    assert problems(program) and not any("dynamic" in text for text in problems(program))
    assert_matches(program.module()(rows(6)), model.exact(rows(6)))


@pytest.mark.slow
def test_saved_programs_load_in_a_new_process(tmp_path):
    torch.export.save(exported(Layers()), tmp_path / "now.pt2")
    torch.save(rows(9), tmp_path / "x")
    program = (
        "import epigemm, sys; assert 'torch' not in sys.modules; import torch;"
        "assert 'torch._dynamo' not in sys.modules; torch.ops.epigemm.linear_cross_entropy;"
        "torch.save([torch.export.load(path).module()(torch.load('x')) for path in sys.argv[1:]], 'y')"
    )
    variables = os.environ | {"PYTHONPATH": f"{BUILD}/python"}
    subprocess.run([sys.executable, "-c", program, "now.pt2", VERSION_1], cwd=tmp_path, env=variables, check=True)
    now, earlier = torch.load(tmp_path / "y")
    assert_matches([*now, *earlier], Layers().exact(rows(9)) * 2)


@pytest.mark.parametrize("place", PLACES)
def test_a_saved_program_runs_on_its_device(place, tmp_path):
    model, x = Layers(place), rows(9, place)
    torch.export.save(exported(model, place), tmp_path / "model.pt2")
    assert_matches(torch.export.load(tmp_path / "model.pt2").module()(x), model.exact(x))


def test_a_later_version_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(VERSION_1) as saved, zipfile.ZipFile(tmp_path / "later.pt2", "w") as later:
        for name in saved.namelist():
            later.writestr(name, saved.read(name).replace(b"epigemm problem 1;", b"epigemm problem 2;"))
    with pytest.raises(epigemm.Error, match="version 2"):
        torch.export.load(tmp_path / "later.pt2").module()(rows(4))


def packaged(program, path, **settings):
    torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=settings)
    with zipfile.ZipFile(path) as package:
        return "".join(package.read(name).decode() for name in package.namelist() if name.endswith("wrapper.json"))


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_a_package_of_explicit_calls_runs_without_python(place, tmp_path):
    model, library = Layers(place), Path(torch.__file__).parent
    assert packaged(exported(model, place), tmp_path / "model.pt2").count('"epigemm::gemm.no_grad"') == 7
    links = ["-lepigemm", "-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"]
    folders = [flag for folder in (BUILD, library / "lib") for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    headers = [f"-I{ROOT}/include", f"-I{library}/include"]
    source = ROOT / "examples/aoti/main.cpp"
    subprocess.run(["c++", "-std=c++20", *headers, source, *folders, *links, "-o", tmp_path / "aoti"], check=True)
    assert "libpython" not in subprocess.check_output(["ldd", tmp_path / "aoti"], text=True)
    for count in (3, 40):
        printed = subprocess.check_output(["./aoti", "model.pt2", str(count), str(K), place], cwd=tmp_path, text=True)
        outputs = [torch.tensor([*map(float, line.split())]) for line in printed.splitlines()]
        assert_matches(outputs, [x.flatten() for x in model.exact(torch.ones(count, K, device=place))])


class Stock(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(K, 32), torch.nn.Linear(32, 8, bias=False)

    def forward(self, x):
        hidden = torch.nn.functional.gelu(self.up(x)) / x.shape[0]
        return (self.down(hidden) * x.shape[0] ** -0.5).tanh()


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_a_package_from_the_pass(place, tmp_path):
    model, config = Stock().to(place), torch._inductor.config
    changed = ["joint_custom_post_pass", "post_grad_custom_pre_pass", "max_autotune_gemm_backends", "shape_padding"]
    with config.patch({name: getattr(config, name) for name in [*changed, "coordinate_descent_tuning"]}):
        epigemm.enable_in_inductor({"force": True})
        calls = packaged(exported(model, place), tmp_path / "model.pt2")
    assert calls.count('"epigemm::gemm.no_grad"') == 2 and "gelu" in calls and "tanh" in calls and "dynamic" in calls
    package = torch._inductor.aoti_load_package(tmp_path / "model.pt2")
    for count in (2, 45):
        x = rows(count, place)
        assert_matches([package(x)], [model.double()(x.double())])
