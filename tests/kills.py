"""Kill a writer at each step of its swap, and see what its folder then holds."""

import itertools
import os
import shutil
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import pytest

from mutant_nb.runtime import outputs

STEPS = {"os.rename", "os.remove", "ctypes.dlopen"}  # the last comes just before an exchange
#: Also what builds and clears the stand-in, which is the same for every writer.
ALL_STEPS = {*STEPS, "os.link", "os.mkdir", "os.rmdir"}


def visible(folder):
    """What a program that knows nothing of us finds there."""
    names = (name for name in outputs.files_in(folder) if outputs.PREFIX not in name)
    return {name: (folder / name).read_bytes() for name in names}


def can_exchange():
    with tempfile.TemporaryDirectory() as a, tempfile.TemporaryDirectory() as b:
        return os.name == "posix" and outputs._exchange(Path(a), Path(b))


needs_exchange = pytest.mark.skipif(not can_exchange(), reason="folders cannot trade places here")


def is_killed(step, action, number, changes):
    """Run it in a child process, which gets the signal just before its change number `step`."""
    with warnings.catch_warnings(action="ignore"):  # the child needs none of our threads
        child = os.fork()
    if not child:
        steps, status = itertools.count(), 1

        def strike(event, details):
            is_clearing = event == "os.remove" and details[1] != -1 and changes == STEPS
            if event in changes and not is_clearing and next(steps) == step:
                os.kill(os.getpid(), number)

        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            sys.addaudithook(strike)
            action()
            status = 0
        except KeyboardInterrupt:
            status = 2
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 2 if number == signal.SIGINT else -number)
    return bool(status)


def killed_copies(write, folder, room, name="SIGKILL", changes=STEPS):
    """For each step of the swap that `write` makes in `folder`, a copy that was killed there."""
    copies, swap = [], outputs.swap

    def swap_in_copies(draft, names):
        for step in itertools.count() if draft.parent == folder else ():
            copy = shutil.copytree(folder, room / str(step) / "out", copy_function=os.link)
            action = lambda: swap(copy / draft.name, names)  # noqa: B023, E731
            if not is_killed(step, action, signal.Signals[name], changes):
                break
            copies.append(copy)
        swap(draft, names)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "swap", swap_in_copies)
        patch.setattr(outputs, "QUIET_SECONDS", 0)
        write()
    return copies


def assert_old_or_new(write, folder, room, kind, **how):
    """After any kill the output is whole and ours, and the next writer leaves nothing behind."""
    old, ours = visible(folder), outputs.intact(folder, kind)
    copies = killed_copies(write, folder, room, **how)
    new, in_turn = visible(folder), []
    for copy in copies:
        in_turn.append([old, new].index(visible(copy)))
        with outputs.writing(copy, "table"):
            pass
        assert (visible(copy), sorted(outputs.intact(copy, kind))) in [
            (old, sorted(ours)),
            (new, sorted(outputs.intact(folder, kind))),
        ]
        left = {path.name for path in copy.parent.rglob(f"{outputs.PREFIX}*")}
        assert left <= {outputs.MANIFEST, outputs.PREFIX + kind}
    assert old != new and in_turn == sorted(in_turn) and in_turn[-1] == 1
    return copies
