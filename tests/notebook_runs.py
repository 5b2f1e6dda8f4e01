"""Run a bundled notebook, or an edited copy of one."""

import ast
import json
from contextlib import closing
from pathlib import Path

import nbformat
from IPython.core.formatters import DisplayFormatter

from mutant_nb.reports.execute import Kernels
from mutant_nb.runtime.files import bundled

RELEASE = Path(__file__).parent / "fixtures" / "release-1"


def notebook(name):
    """A bundled notebook by its name, or any other by its path."""
    return name if isinstance(name, Path) else bundled("notebooks", f"{name}.ipynb")


def code_cells(name):
    cells = nbformat.read(notebook(name), as_version=4).cells
    return [cell for cell in cells if cell.cell_type == "code"]


def run_here(name, display=lambda *_: None, **parameters):
    """A notebook's variables, after it has run in this process, where a test's patches hold."""
    scope = {"display": display}
    for cell in code_cells(name):
        tree = ast.parse(cell.source)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), scope)
        if last:
            display(eval(ast.unparse(last), scope))
        scope |= parameters if "parameters" in cell.metadata.get("tags", ()) else {}
    return scope


def shown_here(name, **parameters):
    """All that a notebook shows, as JSON. It spares a test the seconds that a kernel takes."""
    objects = []
    run_here(name, lambda *shown: objects.extend(shown), **parameters)
    return json.dumps([DisplayFormatter().format(shown)[0] for shown in objects])


def on_one_kernel(jobs, folder):
    """The outcome of each job, by its notebook's name."""
    with closing(Kernels(folder, 1)) as kernels:
        return {jobs[index].source.stem: outcome for index, outcome in kernels.run(jobs)}


def shown(outcome):
    assert outcome.failure is None
    cells = json.loads(outcome.notebook)["cells"]
    return [output for cell in cells for output in cell.get("outputs", [])]


def edited(name, folder, *replacements, more=""):
    """A copy of a notebook in `folder`, with its code changed and perhaps a cell added."""
    copy = nbformat.read(notebook(name), as_version=4)
    for old, new in replacements:
        [cell] = (c for c in copy.cells if c.cell_type == "code" and old in c.source)
        cell.source = cell.source.replace(old, new)
    copy.cells += [nbformat.v4.new_code_cell(more)] if more else []
    folder.mkdir(exist_ok=True)
    nbformat.write(copy, folder / f"{name}.ipynb")
    return folder


def write_lines(root, files):
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n".join(lines), encoding="utf-8")
    return root
