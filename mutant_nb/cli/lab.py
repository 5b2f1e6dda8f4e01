"""`mutant-nb lab`: a copy of the notebooks for the user to edit, and JupyterLab on it."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from mutant_nb.errors import plural
from mutant_nb.runtime.children import running
from mutant_nb.runtime.files import bundled, write_file
from mutant_nb.runtime.outputs import intact, is_inside, manifest, writing

KIND = "notebooks"  # in the folder's manifest, which has the hash of each copy as we made it
# A folder of their own, because `report --notebooks` runs any new notebook that it finds.
OLD_COPIES = "old-copies"
_FIRST_USE = """import mutant_nb as mn
for name in ("fewest_tokens", "mutant_plus"): mn.train({"en": ["ab ab cd cd"]}, name, 259)"""
_SETTINGS = {
    "--LabApp.default_url": "/lab/tree/playground.ipynb",
    # Left alone, JupyterLab asks the web for news, updates and extensions.
    "--LabApp.news_url": "None",
    "--LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager": "readonly",
}


def copy_notebooks(folder: Path) -> list[str]:
    """Add the notebooks that `folder` lacks. Returns the names of those from another version."""
    root, recorded = bundled("notebooks"), manifest(folder)
    missing, unrecorded, outdated = [], [], []
    for path in sorted(root.rglob("*.ipynb")):
        name, original = path.relative_to(root).as_posix(), path.read_bytes()
        if path.parent.name == ".ipynb_checkpoints":
            continue
        if not os.path.lexists(copy := folder / name):
            missing.append(name)
        elif copy.is_symlink() or not copy.is_file() or not is_inside(folder, name):
            continue  # the user's own arrangement
        elif recorded.get(name, {}).get("sha256") == hashlib.sha256(original).hexdigest():
            continue  # copied from this version, so any difference is the user's edit
        elif (content := copy.read_bytes()) == original:
            unrecorded.append(name)
        elif _cells(content) != _cells(original):
            outdated.append(name)
    _write(folder, missing)
    with suppress(OSError):  # a folder that is read-only still opens
        _write(folder, unrecorded)
    return outdated


def _cells(notebook: bytes) -> list[object] | None:
    """The text and tags of its cells, which running it does not change. None if it is damaged."""
    try:
        cells = json.loads(notebook)["cells"]
        found = [("".join(cell["source"]), cell["metadata"].get("tags") or []) for cell in cells]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return [(text, tags) for text, tags in found if text]


def _write(folder: Path, names: Sequence[str]) -> None:
    """`writing` refuses to replace anything but a copy that is still as we wrote it."""
    if names:
        with writing(folder, KIND) as draft:
            for name in names:
                write_file(draft / name, bundled("notebooks", name).read_bytes())


def offer_refresh(folder: Path, outdated: Sequence[str], agreed: bool) -> None:
    """Replace these copies if the user agrees. Any that may hold their work are moved first."""
    names = (f"{OLD_COPIES}-{number}" if number > 1 else OLD_COPIES for number in count(1))
    kept = next(folder / name for name in names if not os.path.lexists(folder / name))
    if not agreed:
        shown = ", ".join(outdated[:3]) + f" and {len(outdated) - 3} more" * (len(outdated) > 3)
        print(f"These copies are from another version of mutant-nb, and may not run: {shown}.")
        if not _confirm(f"Refresh them? Any that you may have edited or run move to {kept}."):
            command = f"mutant-nb lab {shlex.quote(str(folder))} --refresh"
            print(f"To get the current ones, and keep your edits in {kept}, run: {command}")
            return
    # A copy with no record may have been edited too. A rename, unlike a copy, loses no late save.
    moved = set(outdated) - set(intact(folder, KIND, outdated))
    for name in moved:
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(kept / name)
    _write(folder, outdated)
    where = f" Kept {plural(len(moved), 'old copy', 'old copies')} in {kept}." if moved else ""
    print(f"Refreshed {plural(len(outdated), 'notebook')}.{where}")


def _confirm(question: str) -> bool:
    """With no terminal the answer is no. So it is after `&`, where reading would stop the job."""
    with suppress(OSError, EOFError):
        at_terminal = sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
        if at_terminal and (sys.platform == "win32" or os.tcgetpgrp(0) == os.getpgrp()):
            return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    return False


def open_lab(folder: Path, options: Sequence[str] = ()) -> int:
    """Run this interpreter's JupyterLab until it is stopped. `options` override our settings."""
    settings = _SETTINGS | {"--ServerApp.root_dir": str(folder.absolute())}
    given = {option.partition("=")[0] for option in options}
    ours = [f"{name}={value}" for name, value in settings.items() if name not in given]
    command = [sys.executable, "-P", "-m", "jupyterlab", *ours, *options]
    # Otherwise a kernel that the user registered as "python3" could hide this interpreter's.
    environment = {"JUPYTER_PREFER_ENV_PATH": "1", **os.environ}
    # No option stops the prompt about news, but the file in labconfig/ does.
    folders = [os.environ.get("JUPYTER_CONFIG_PATH"), str(Path(__file__).parent)]
    environment["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, folders))
    # Fill Numba's cache while JupyterLab opens, so that the first training need not wait.
    with running([sys.executable, "-P", "-c", _FIRST_USE]):
        if os.name == "posix":  # Jupyter takes this process over, and so answers Ctrl-C itself
            os.execve(sys.executable, command, environment)
        return subprocess.call(command, env=environment)
