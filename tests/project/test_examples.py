"""The examples and the language manual's programs run. Each example checks its own result against NumPy."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import epigemm
from arrays import Data
from devices import Device
from reference import check

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/language.md").read_text()
EXAMPLES = sorted({*re.findall(r"\]\(\.\./(examples/\w+\.py)\)", MANUAL), "examples/expert_mlp.py"})


@pytest.mark.parametrize("path", EXAMPLES)
def test_example(path, capsys):
    runpy.run_path(str(ROOT / path), run_name="__main__")
    assert re.search(r"(error|loss): \d", capsys.readouterr().out)


@pytest.mark.parametrize("text", re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL), ids=lambda text: text[:12])
def test_program_in_the_manual(text):
    data = Data()
    shapes = {"alpha": (), "beta": (), "bias": (256,), "C": (8, 256), "sa": (8, 1), "sb": (256,)}
    inputs = {name: data.normal("f32", *shape) for name, shape in shapes.items() if re.search(rf"\b{name}\b", text)}
    text = re.sub(r"\bseed\b", "7", text)  # the reference takes only a literal
    check(Device(), *data.operands("f16", 8, 256, 32), text, **inputs)


def test_the_error_in_the_manual():
    with pytest.raises(epigemm.Error) as caught:
        epigemm.gemm(*Data().operands("f16", 8, 8, 8), "gleu(accum + bias)", bias=1.0)
    assert f"```text\n{caught.value}\n```" in MANUAL


def test_expert_parallelism():
    pytest.importorskip("torch")
    printed = subprocess.check_output([sys.executable, ROOT / "examples/expert_parallel.py"], text=True, timeout=300)
    assert printed.count("are those of one process") == 2
