"""`mutant-nb lab`: a copy of the notebooks for the user to edit, and JupyterLab on it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mutant_nb.runtime.files import bundled, write_file
from mutant_nb.runtime.outputs import writing

_SETTINGS = {
    "--LabApp.default_url": "/lab/tree/playground.ipynb",
    # Left alone, JupyterLab asks the web for news, updates and extensions.
    "--LabApp.news_url": "None",
    "--LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager": "readonly",
}


def copy_notebooks(folder: Path) -> list[Path]:
    """Add the notebooks that `folder` lacks. Returns those that it has in another version."""
    root = bundled("notebooks")
    originals = {
        folder / path.relative_to(root): path.read_bytes()
        for path in sorted(root.rglob("*.ipynb"))
        if path.parent.name != ".ipynb_checkpoints"
    }
    if missing := [path for path in originals if not os.path.lexists(path)]:
        with writing(folder, "notebooks") as draft:
            for path in missing:
                write_file(draft / path.relative_to(folder), originals[path])
    return [
        path for path, data in originals.items() if path.is_file() and path.read_bytes() != data
    ]


def open_lab(folder: Path, options: Sequence[str] = ()) -> int:
    """Run this interpreter's JupyterLab until it is stopped. `options` override our settings."""
    settings = _SETTINGS | {"--ServerApp.root_dir": str(folder.absolute())}
    given = {option.partition("=")[0] for option in options}
    ours = [f"{name}={value}" for name, value in settings.items() if name not in given]
    command = [sys.executable, "-P", "-m", "jupyterlab", *ours, *options]
    # Otherwise a kernel that the user registered as "python3" could hide this interpreter's.
    environment = {"JUPYTER_PREFER_ENV_PATH": "1", **os.environ}
    if os.name == "posix":  # Jupyter takes this process over, and so answers Ctrl-C itself
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
