"""Installs an emitted project as its user would."""

import subprocess
import sys
from importlib.metadata import distributions

import pytest


def pip_install(project, site):
    installed = {package.name: package.version for package in distributions()}
    if "pip" not in installed:
        pytest.skip("needs pip")
    flags = ["--no-deps", "--disable-pip-version-check", "--target", site]
    if int(installed.get("setuptools", "0").split(".")[0]) > 70:  # otherwise pip fetches a newer setuptools
        flags += ["--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, project], check=True)
