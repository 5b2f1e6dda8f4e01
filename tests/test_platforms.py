"""Containers, read-only installs, Windows' folders, clusters, kills, and declared imports."""

import ast
import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from importlib.metadata import packages_distributions
from pathlib import Path

import nbformat
import platformdirs
import platformdirs.windows
import psutil
import pytest
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.runtime import parallel as machine
from mutant_nb.runtime.cache import cached, fetched_folder
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.training.mix import default_limit

ROOT = Path(__file__).parents[1]
VERSION_1 = "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "cores", "gigabytes"),
    [
        (None, {}, 8, 48),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 8, 48),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "4000000000"}, 3, 3),
        ("0::/", {"cpu.max": "10000 100000", "memory.max": "900000000"}, 1, 1),
        (
            "0::/job/step",
            {
                "job/step/cpu.max": "1600000 100000",
                "job/step/memory.max": "max",
                "job/memory.max": "8000000000",
                "other/memory.max": "2000000000",
            },
            8,
            6,
        ),
        *(
            (
                VERSION_1,
                {
                    "cpu/cpu.cfs_quota_us": quota,
                    "cpu/cpu.cfs_period_us": "50000",
                    "memory/memory.limit_in_bytes": limit,
                },
                *expected,
            )
            for quota, limit, *expected in [
                ("100000", 4 * 10**9, 2, 3),
                ("-1", 2**63 - 4096, 8, 48),
            ]
        ),
    ],
)
def test_a_containers_limits(groups, files, cores, gigabytes, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    host = psutil.virtual_memory()._replace(total=64 * 10**9)
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(8), raising=False)
    assert (machine.cores(), default_limit()) == (cores, gigabytes)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
def test_cores_are_counted_by_affinity(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    process = psutil.Process()
    allowed = process.cpu_affinity()
    try:
        process.cpu_affinity(allowed[:1])
        assert machine.cores() == 1
    finally:
        process.cpu_affinity(allowed)


def test_on_windows_the_cache_lies_outside_the_fetched_data(tmp_path, monkeypatch):
    def windows(kind):
        return lambda *names: getattr(platformdirs.windows.Windows(*names), kind)

    for kind in ("user_cache_dir", "user_data_dir"):
        monkeypatch.setattr(platformdirs, kind, windows(kind))
    monkeypatch.setattr(platformdirs.windows, "get_win_folder", lambda _: str(tmp_path))
    monkeypatch.delenv("MUTANT_NB_CACHE")
    monkeypatch.delenv("MUTANT_NB_FETCHED")
    assert tmp_path / "mutant-nb-cache" in cached().parents
    assert fetched_folder() == tmp_path / "mutant-nb" and fetched_folder() not in cached().parents


@pytest.mark.skipif(sys.platform != "linux", reason="blocks Linux's cache folder")
@pytest.mark.slow
def test_numba_where_neither_the_install_nor_home_is_writable(tmp_path):
    # Permissions do not hold root back, but a file where a folder should be does.
    (blocked := tmp_path / "__pycache__").touch()
    (tmp_path / "script.py").write_text(f"""
import os, numba
from mutant_nb.runtime.jit import compiled
for os.environ["MUTANT_NB_CACHE"] in ("{blocked}", "{tmp_path / "ours"}"):
    assert compiled(lambda x: x + 1)(2) == 3 and not numba.config.CACHE_DIR
""")
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked)) | {"NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, tmp_path / "script.py"], env=os.environ | variables, check=True)
    assert len(list(tmp_path.glob("ours/numba/*/*.nbc"))) == 1


def one_cell(path, source):
    about = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python"}}
    cells = [nbformat.v4.new_code_cell(source)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=about), path)
    return path


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("taken", [False, True], ids=["client", "its executor"])
@pytest.mark.slow
def test_a_cluster_gets_a_tokenizer_once(client, taken, monkeypatch):
    text = {f"part {n}": [f"line {n} of some text"] for n in range(12)}
    tokenizer = byte_tokenizer()
    alone, reduce, packed = mn.tally(tokenizer, text), HuggingFaceBackend.__reduce__, []
    monkeypatch.setattr(HuggingFaceBackend, "__reduce__", lambda s: packed.append(s) or reduce(s))
    executor = client.get_executor(pure=False) if taken else client
    away = mn.tally(tokenizer, text, executor=executor)
    assert away.documents.equals(alone.documents) and away.tokens.equals(alone.tokens)
    assert 1 <= len(packed) <= 3  # Dask may pickle one message more than once


# One word of 10^12 copies keeps the Rust trainer busy for days.
ENDLESS = """
import polars as pl
from mutant_nb.training.libraries import run_trainer
job = {"kind": "bpe", "alphabet": "ab", "merges": 1, "min_count": 1}
run_trainer(job, pl.DataFrame({"word": "ab", "count": 10**12}), "", 1, lambda line: None)
"""
STARTERS = {
    "trainer": ENDLESS,
    # What the fresh process unpickles is the endless job.
    "timed": f"""
from mutant_nb.training.sweep import _in_a_fresh_process
class Endless:
    def __reduce__(self): return exec, ({ENDLESS!r},)
_in_a_fresh_process(Endless(), None, "endless")
""",
    "kernel": """
from pathlib import Path
from mutant_nb.reports.execute import Job, Kernels
list(Kernels(Path.cwd()).run([Job(Path("n.ipynb"), {})]))
""",
}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_training(process):
    with suppress(psutil.Error):
        # Once it has worked this long, it is past reading its job.
        return "worker.py" in " ".join(process.cmdline()) and process.cpu_times().user > 0.3


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(
    ("starter", "name", "whom"),
    [
        ("trainer", "SIGTERM", "itself"),
        ("trainer", "SIGTERM", "every process"),
        ("trainer", "SIGKILL", "its group"),
        ("timed", "SIGKILL", "itself"),
        ("timed", "SIGINT", "itself"),
        ("kernel", "SIGKILL", "itself"),
    ],
)
@pytest.mark.slow
def test_a_kill_leaves_no_process_and_no_file(starter, name, whom, tmp_path):
    one_cell(tmp_path / "n.ipynb", ENDLESS)
    (temporary := tmp_path / "tmp").mkdir()
    with psutil.Popen(
        [sys.executable, "-c", STARTERS[starter]],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary), "RAYON_NUM_THREADS": "1"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        family, number = [parent], signal.Signals[name]
        try:
            eventually(lambda: any(map(is_training, parent.children(recursive=True))))
            family += parent.children(recursive=True)
            assert list(temporary.glob("*/table.tsv"))
            if whom == "its group":
                os.killpg(parent.pid, number)
            else:
                for process in family if whom == "every process" else [parent]:
                    with suppress(psutil.NoSuchProcess):
                        process.send_signal(number)
            eventually(lambda: not any(map(is_running, family)))
            assert not list(temporary.iterdir())
        finally:
            for process in filter(is_running, family):
                process.kill()


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="Jupyter takes the process over only there")
@pytest.mark.parametrize("ending", ["quits", "is killed"])
def test_the_compiling_lasts_while_the_lab_is_open_and_no_longer(tmp_path, ending):
    (tmp_path / "jupyterlab.py").write_text("print('open', flush=True); input()")
    script = """if True:
        import pathlib, mutant_nb.cli.lab as lab
        lab._FIRST_USE = "import time; time.sleep(600)"
        lab.open_lab(pathlib.Path())"""
    (temporary := tmp_path / "temporary").mkdir()
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(temporary)}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], env=variables, **pipes) as lab:
        assert lab.stdout.readline() == b"open\n"
        children = psutil.Process(lab.pid).children()
        time.sleep(0.3)
        assert any("sleep" in child.cmdline()[-1] for child in filter(is_running, children))
        if ending == "is killed":
            lab.kill()
        lab.communicate(b"\n")
    try:
        eventually(lambda: not any(map(is_running, children)), seconds=30)
        assert not list(temporary.iterdir())
    finally:
        for child in filter(is_running, children):
            child.kill()


def shipped_code():
    for path in [*ROOT.glob("mutant_nb/**/*.py"), ROOT / "reports/benchmarks/contenders.py"]:
        yield path.read_text(encoding="utf-8")
    for path in ROOT.glob("notebooks/**/*.ipynb"):
        cells = json.loads(path.read_bytes())["cells"]
        yield from ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.mark.slow
def test_all_that_is_imported_is_declared():
    def plain(requirement):
        return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [v for k, v in project["optional-dependencies"].items() if k not in ("test", "lint")]
    declared = {plain(line) for lines in (project["dependencies"], *extras) for line in lines}
    imported = {
        (node.module if isinstance(node, ast.ImportFrom) else alias.name).partition(".")[0]
        for code in shipped_code()
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    # Python 3.14 has `compression`, and earlier ones have its backport.
    imported -= {*sys.stdlib_module_names, "mutant_nb", "compression", "backports"}
    imported -= {"gigatoken", "awkward"}  # a peer, which the benchmark runs in a venv of its own
    owners = packages_distributions()
    assert "polars" in imported
    assert not {m for m in imported if not declared & set(map(plain, owners.get(m, [m])))}
