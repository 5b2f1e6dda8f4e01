"""Run the tutorial in an empty folder and store its outputs: `python docs/run_tutorial.py`.

Charts are stored as pictures, which GitHub and an untrusted notebook also show.
"""

import base64
import json
import os
import tempfile
from pathlib import Path

import nbformat
import vl_convert
from nbclient import NotebookClient

from mutant_nb.charts.style import CHART_MIME
from mutant_nb.runtime.files import digest

TUTORIAL = Path(__file__).parents[1] / "notebooks" / "learn" / "0-tutorial.ipynb"


def as_picture(output: nbformat.NotebookNode) -> None:
    if chart := output.get("data", {}).get(CHART_MIME):
        picture = vl_convert.vegalite_to_png(chart, scale=1.5)
        output.data = {"image/png": base64.b64encode(picture).decode(), "text/plain": "<a chart>"}
        output.metadata = {"image/png": {"width": round(int.from_bytes(picture[16:20]) / 1.5)}}


notebook = nbformat.read(TUTORIAL, as_version=4)
metadata = dict(notebook.metadata)
with tempfile.TemporaryDirectory() as folder:
    os.environ |= {"MUTANT_NB_CACHE": f"{folder}/.cache", "HF_HUB_OFFLINE": "1"}
    options = {"record_timing": False, "coalesce_streams": True, "store_widget_state": False}
    NotebookClient(notebook, resources={"metadata": {"path": folder}}, **options).execute()
for cell in notebook.cells:
    for shown in cell.get("outputs", ()):
        as_picture(shown)
# The tests compare this hash with the code, so that the outputs cannot go stale.
code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
notebook.metadata = metadata | {"outputs_of": digest(code)}
stored = json.loads(nbformat.writes(notebook))
TUTORIAL.write_text(json.dumps(stored, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
