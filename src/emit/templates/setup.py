"""Builds every module that was emitted into this folder. It needs a C compiler, and neither PyTorch nor CUDA."""

from pathlib import Path

from setuptools import Extension, setup

modules = sorted(path.parent.name for path in Path().glob("*/*_torch.manifest"))
setup(
    name="-".join(module.strip("_") or "module" for module in modules),
    version="1.0",
    packages=modules,
    # NAME.py, beside NAME_kernel, gives that module another signature.
    py_modules=[path.stem for path in Path().glob("*.py") if f"{path.stem}_kernel" in modules],
    install_requires=["torch>=2.10"],
    python_requires=">=3.10",
    ext_modules=[
        Extension(
            f"{module}._native",
            [f"{module}/{module}_torch.c"],
            libraries=["dl", "pthread", "m"],
            # PyTorch's errors are exceptions, which unwind through the operator.
            extra_compile_args=["-std=c11", "-O2", "-g0", "-fexceptions", "-fvisibility=hidden"],
            py_limited_api=True,
        )
        for module in modules
    ],
    # Timestamps are too coarse to tell that a module was emitted again.
    options={"build": {"force": True}, "bdist_wheel": {"py_limited_api": "cp310"}},
)
