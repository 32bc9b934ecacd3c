"""The source keeps to the layers of docs/architecture.md."""

import ast
import collections
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
PACKAGE = ROOT / "python/epigemm"


def documented_layers(heading):
    """From the table with this first heading: each path with all that it may use, which is its row's and theirs."""
    table = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", ARCHITECTURE, re.MULTILINE)[1]
    layers = {}
    for row in table.splitlines():
        paths, _, uses = (re.findall("`(.*?)`", cell) for cell in row.split("|")[1:4])
        assert set(uses) <= set(layers), f"{paths} use a row that is not above them"
        layers |= dict.fromkeys(paths, set(paths).union(*(layers[name] for name in uses)))
    return layers


def layer_of(path, layers):
    """The row that names it most closely."""
    rows = [name for name in layers if Path(path).is_relative_to(name)]
    assert rows, f"docs/architecture.md has no row for {path}"
    return max(rows, key=len)


def assert_may_use(path, used, layers):
    allowed = layers[layer_of(path, layers)]
    assert [name for name in used if layer_of(name, layers) not in allowed] == [], path


def host_files(folder):
    return sorted((ROOT / folder).rglob("*.[ch]"))


def includes(path):
    return set(re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)) - {"epigemm.h"}


def test_the_library_includes_only_what_is_documented():
    layers = documented_layers("In `src`")
    assert all((ROOT / "src" / name).exists() for name in layers)
    for path in host_files("src"):
        assert_may_use(path.relative_to(ROOT / "src"), includes(path), layers)


def test_the_command_and_the_extension_see_only_the_public_header():
    for path in host_files("cli") + host_files("python/native"):
        assert {name for name in includes(path) if "/" in name or not path.with_name(name).exists()} == set(), path


def test_an_export_carries_only_the_runtime():
    carried = re.findall(r"^src/(.*)", (ROOT / "src/emit/carried.txt").read_text(), re.MULTILINE)
    assert carried
    for name in carried:
        assert name.startswith("runtime/") and includes(ROOT / "src" / name) <= set(carried), name


def test_no_two_structs_share_a_name():
    paths = host_files("src") + host_files("include")
    names = collections.Counter(name for path in paths for name in re.findall(r"struct (eg_\w+) \{", path.read_text()))
    assert [name for name, count in names.items() if count > 1] == []


def imported_at_once(path):
    """The modules that the file imports outside its functions, but for the extension and the package's own exports."""
    for node in ast.parse(path.read_text()).body:
        if not isinstance(node, ast.ImportFrom) or not node.level:
            continue
        source = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        for module in (source / alias.name if source.is_dir() else source for alias in node.names):
            if module.is_dir() or module.with_suffix(".py").exists():
                yield module.relative_to(PACKAGE)


def test_the_package_imports_only_what_is_documented():
    layers = documented_layers("In `python/epigemm`")
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        assert_may_use(path.relative_to(PACKAGE).with_suffix(""), imported_at_once(path), layers)
