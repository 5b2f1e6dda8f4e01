"""What the notebooks may import from the package, and what they are committed with."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mutant_nb as mn
from mutant_nb import notebook
from mutant_nb.runtime.files import bundled

NOTEBOOKS = sorted(bundled("notebooks").rglob("*.ipynb"))
#: The manual documents this, and a lesson teaches it.
TAUGHT = {"mutant_nb.corpus.datasets.hold_out"}


def code_of(path):
    """Its code cells, and the code of a lesson's folded answer."""
    for cell in json.loads(path.read_bytes())["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code":
            yield source
        elif source.startswith("<details>"):
            yield from re.findall(r"```python\n(.*?)```", source, re.S)


def names_used(path):
    """Each name that a notebook imports, or reaches through `mn`."""
    for node in (node for source in code_of(path) for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"mn(\.\w+){1,2}", ast.unparse(node)):
            yield "mutant_nb" + ast.unparse(node).removeprefix("mn")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_uses_only_mn_and_the_notebook_module(path):
    offered = {"notebook": notebook.__all__, "charts": [*mn.charts.__all__, "style"]}
    offered |= {"reports": mn.reports.__all__, "widgets": ["playground"]}
    allowed = {f"mutant_nb.{part}.{name}" for part, names in offered.items() for name in names}
    allowed |= {f"mutant_nb.{name}" for name in (*mn.__all__, *offered, "lm")}
    allowed |= TAUGHT if path.parent.name == "learn" else set()
    ours = {name for name in names_used(path) if name.startswith("mutant_nb.")}
    # Listing the names of `mn.lm` would load torch, so any will do that is not one of its modules.
    modules = {path.stem for path in Path(mn.__file__).with_name("lm").iterdir()}
    of_models = {name for name in ours if re.fullmatch(r"mutant_nb\.lm\.\w+", name)}
    allowed |= {name for name in of_models if name.rpartition(".")[2] not in modules}
    assert ours <= allowed


def test_the_notebook_module_offers_only_what_a_notebook_uses():
    used = {name for path in NOTEBOOKS for name in names_used(path)}
    assert [name for name in notebook.__all__ if f"mutant_nb.notebook.{name}" not in used] == []


@pytest.mark.slow
def test_importing_the_notebook_module_loads_nothing_heavy():
    heavy = "torch", "transformers", "numba", "dask", "papermill"
    code = f"import sys, mutant_nb.notebook; print(sorted(sys.modules.keys() & {heavy}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_only_the_tutorial_is_committed_with_outputs():
    for path in NOTEBOOKS:
        kept = any(cell.get("outputs") for cell in json.loads(path.read_bytes())["cells"])
        assert kept == (path.name == "0-tutorial.ipynb")
