"""The package as a whole: its layers, its import, and its demo."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import skmarkov

PACKAGE = Path(skmarkov.__file__).parent
LAYERS = [
    "_callbacks _checks _compiled _draws _marginals _recursions _sequences _typing parameters",
    "chains forecast losses models posterior thermo",
    "bounds inference",
    "_core",
    "_answers _base _opening _frequencies _stream _joined _hidden _loss_bounds _storage gibbs tempered",
    "__init__ datasets inspection limits plot",
]
LAYER = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def imported_parts(path):
    names = (name.split(".") for name in imported_names(path))
    return [name[1] if name[1] in LAYER else "__init__" for name in names if name[0] == "skmarkov"]


@pytest.mark.parametrize("part", sorted({path.stem for path in PACKAGE.iterdir()} - {"__pycache__", "py"}))
def test_imports_point_down(part):
    imported = {
        name
        for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
        for name in imported_parts(path)
    }
    assert {name for name in imported if LAYER[name] > LAYER[part]} == set()


@pytest.mark.parametrize("path", sorted(PACKAGE.glob("inference/*.py")), ids=lambda path: path.name)
def test_inference_sees_only_a_target(path):
    assert {"models", "losses", "thermo"} & set(imported_parts(path)) == set()


def test_importing_compiles_nothing_and_needs_no_extra():
    program = """
import sys
sys.modules.update(dict.fromkeys(["arviz", "matplotlib", "pandas", "polars", "xarray"]))
import skmarkov
from numba.extending import is_jitted
modules = [module for name, module in sys.modules.items() if name.startswith("skmarkov")]
kernels = [value for module in modules for value in vars(module).values() if is_jitted(value)]
assert kernels and not any(kernel.signatures for kernel in kernels)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_demo_prints_both_certificates(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "demo.py"))
    assert capsys.readouterr().out.count("With 95% confidence") == 2
