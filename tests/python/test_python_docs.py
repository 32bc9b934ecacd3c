"""The programs in the Python manual, and the example with a pretrained layer."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def test_the_manual_runs():
    pytest.importorskip("torch")
    names = {}
    for program in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(program, names)
    exact = names["x"].astype(np.float64) @ names["w"].T
    assert np.linalg.norm(names["y"] - exact) < 0.2 * np.linalg.norm(exact)


@pytest.fixture(params=["file", "hub"])
def model_arguments(request, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    if request.param == "file":
        path = tmp_path / "a model.safetensors"
        safetensors.save_file({"up.weight": np.random.default_rng(0).standard_normal((96, 64), np.float32)}, path)
        return ["--model", str(path), "--layer", "up"]
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the model cannot be downloaded: {type(error).__name__}")
    return []


def test_the_pretrained_layer_survives_quantising(model_arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["pretrained_layer.py", *model_arguments])
    runpy.run_path(str(ROOT / "examples/pretrained_layer.py"), run_name="__main__")
    percent = {name: float(x) for name, x in re.findall(r"(\w+) +relative error: (.*)%", capsys.readouterr().out)}
    assert 0 < percent["W8A8"] < 2 < percent["FP8"] < 5 < percent["W4A8"] < 20
