import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import mutant_nb as mn
from mutant_nb.errors import UnavailableError
from mutant_nb.runtime.parallel import tune_process

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Beside another busy process, the threads of torch spend their time waiting for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
tune_process()

SHARED = Path(__file__).parents[2] / "shared" / "data"
SPECIAL = ["<|end_of_text|>", "<s>"]


# The first of these forks hundreds of times, which is slower once its process has grown.
LONGEST_FIRST = "ownership report pages lab docs notebooks lessons scale table engine published"


def pytest_collection_modifyitems(items):
    """A file goes to one worker whole, so a long one that started last would leave a core idle."""
    place = {f"test_{name}": at for at, name in enumerate(LONGEST_FIRST.split())}
    items.sort(key=lambda item: place.get(item.path.stem, len(place)))


def pytest_collection_finish():
    """Each full collection would go through all that torch and transformers have imported."""
    gc.freeze()


@pytest.fixture
def one_kernel(monkeypatch):
    """Starting a kernel takes longer than a small report's notebooks do."""
    monkeypatch.setattr("mutant_nb.reports.execute.MAX_KERNELS", 1)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    os.environ["MUTANT_NB_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MUTANT_NB_FETCHED"] = str(tmp_path_factory.mktemp("fetched"))
    os.environ.pop("MUTANT_NB_DATA", None)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("real-data test: ../shared/data is not here")
    return SHARED


@pytest.fixture(scope="session")
def flores(shared):
    return mn.read_corpus(shared / "parallel" / "flores200")


@pytest.fixture(scope="session")
def outside():
    """Load a baseline or hub model once, or skip where it cannot be had."""
    loaded = {}

    def load(name):
        if name not in loaded:
            try:
                loaded[name] = mn.load(name)
            except UnavailableError as error:
                pytest.skip(f"{name} is not available: {error}")
        return loaded[name]

    return load


@pytest.fixture(scope="session")
def small_text():
    """Starter text in three scripts, with sentences and code, and text that spells specials."""
    starter = mn.read_corpus()
    text = {code: starter.texts(code).head(600).to_list() for code in ("hi", "ta")}
    text["en"] = starter.texts("en").tail(200).to_list()
    text["code"] = [starter.texts("code")[0][:20_000]]
    text["odd"] = ["<|end_of_text|> <s> <unk> <0x41> ▁a▁ \0\0 ▅ क्\u200cष\r\n"] * 40
    return mn.read_corpus(text)


@pytest.fixture(scope="session")
def trained(small_text):
    def train(algorithm, **settings):
        return mn.train(small_text, algorithm, 1500, special_tokens=SPECIAL, **settings)

    return {
        "fewest_tokens": train("fewest_tokens"),
        "fewest-portable": train("fewest_tokens", portable=True),
        "mutant": train("mutant", normalizer="nfkc"),
        "bpe_frequency": train("bpe_frequency"),
        "unigram_lm": train("unigram_lm"),
        "mutant-indic-pattern": train("mutant", pretokenizer="indic", normalizer="none"),
        "mutant-gpt2": train("mutant", pretokenizer="gpt2", normalizer="nfc"),
        "mutant-whitespace": train("mutant", pretokenizer="whitespace", normalizer="none"),
        "mutant-space_prefix": train("mutant", pretokenizer="space_prefix", normalizer="nfd"),
        "mutant_plus": train("mutant_plus"),
        "super_bpe": train("super_bpe", pretokenizer="whitespace"),
        "boundless_bpe": train("boundless_bpe"),
        "wp_bpe_base": train("wp_bpe_base"),
        "wp_bpe_ppig": train("wp_bpe_ppig", pretokenizer="space_prefix"),
        "portable": train("mutant", portable=True),
        "unigram-portable": train("unigram_lm", portable=True),
        "unigram-whitespace": train("unigram_lm", pretokenizer="whitespace", normalizer="nfkc"),
    }


# Playwright keeps an event loop running, which papermill must not find in later modules.
@pytest.fixture(scope="module")
def browser():
    """Chromium from the PATH, with its own background traffic off."""
    api = pytest.importorskip("playwright.sync_api", reason="browser test: no playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("browser test: chromium is not on the PATH")
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
        "--disable-quic",
    ]
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
