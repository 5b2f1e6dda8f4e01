"""Run a notebook of today's, or of the first release."""

import json
from pathlib import Path

import papermill

from mutant_nb.runtime.files import bundled

RELEASE = Path(__file__).parent / "fixtures" / "release-1"


def notebook(name, released=False):
    return (RELEASE / "notebooks" if released else bundled("notebooks")) / f"{name}.ipynb"


def outputs(name, released=False, /, **parameters):
    cells = papermill.execute_notebook(notebook(name, released), None, parameters).cells
    return json.dumps([cell.get("outputs") for cell in cells], ensure_ascii=False)
