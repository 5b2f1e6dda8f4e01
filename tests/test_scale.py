"""Fast paths against slow ones, chunks, stored counts, the memory limit, and other executors."""

import pickle
import subprocess
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from notebook_runs import code_cells
from samples import byte_tokenizer
from twins import split

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.corpus import corpus as storage
from mutant_nb.runtime.files import bundled
from mutant_nb.runtime.parallel import on_scheduler
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.patterns import PRETOKENIZERS, normalized
from mutant_nb.training import counts, engine
from mutant_nb.training.bpe import Merges
from mutant_nb.training.mix import Mix, SampleSizes
from mutant_nb.training.recipe import make_recipe

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*'odd'", "ignore:.*also occur in the training", "ignore:Cut"
)


@pytest.mark.parametrize("form", ["nfc", "nfd", "nfkc"])
def test_normalising_equals_the_tokenizers_own_for_every_character(form):
    points = [*range(0xD800), *range(0xE000, 0x20000), *range(0x2F800, 0x2FA20)]
    texts = [f"क{chr(point)}\u093c\u0301" for point in points] + ["ে" + "া", "\U00011935\U00011930"]
    own = assemble.make_normalizer(form).normalize_str
    assert normalized(pl.Series(texts), form).to_list() == list(map(own, texts))


@pytest.mark.slow
@given(st.lists(st.text("ab  \n", min_size=1, max_size=30), min_size=1, max_size=6), st.data())
def test_rows_are_encoded_as_the_library_does(rows, data):
    merges = Merges()
    for _ in range(data.draw(st.integers(0, 8))):
        known = st.sampled_from([b"a", b"b", b" ", *list(merges.tokens)[256:]])
        merges = merges.extended([(data.draw(known), data.draw(known))], 999, bool)
    found = merges.encode(pl.DataFrame({"pretoken": rows, "count": 1}))
    expected = [row.ids for row in merges.to_library(None).encode_batch(rows)]
    assert [part.tolist() for part in np.split(found.ids, found.lengths.cumsum()[:-1])] == expected


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["mutant", "wp_bpe_ppig", "wp_bpe_base"])
def test_the_heaps_floor_changes_no_merge(small_text, algorithm, monkeypatch):
    found = []
    for size in (10**9, 3):
        monkeypatch.setattr(engine, "_LEAST_HEAP", size)
        found.append(mn.train(small_text, algorithm, 1200, engine="numba").fingerprint)
    assert found[0] == found[1]


@pytest.fixture
def small_chunks(monkeypatch, tmp_path):
    """Text of a few hundred kilobytes then goes the way of gigabytes."""
    monkeypatch.setenv("MUTANT_NB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(storage, "CHUNK_BYTES", 4000)
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 10_000)
    monkeypatch.setattr(storage, "BATCH_BYTES", 1500)
    monkeypatch.setattr(counts, "_STORED_FROM_BYTES", 0)
    monkeypatch.setattr(counts, "_FOLD_ROWS", 500)


def everything(text, **executor):
    kept, dropped = mn.curate(text, **executor)
    tokenizer = mn.train(kept, "mutant", 900, engine="numba", hold_out=["hi"], **executor)
    results = mn.evaluate([tokenizer], text, resamples=20, **executor)
    return tokenizer.fingerprint, tokenizer.recipe, dropped.rows(), results.rows()


@pytest.fixture(scope="module")
def text(small_text):
    table = small_text.to_polars()
    return pl.concat([table, table.filter(language="hin_Deva").head(50)])


@pytest.fixture(scope="module")
def in_one_piece(text):
    return everything(text)


@pytest.mark.slow
def test_chunks_on_disk_change_nothing(in_one_piece, text, small_chunks):
    corpus = mn.read_corpus(text)
    assert sum(bool(chunk._stored) for chunk in corpus._chunks["tam_Taml"]) > 3
    assert corpus.to_polars().equals(text.sort("language", maintain_order=True))
    assert everything(corpus) == in_one_piece


@pytest.mark.slow
def test_a_killed_run_and_other_algorithms_reuse_the_counts(text, small_chunks, monkeypatch):
    corpus, count_chunk, done = mn.read_corpus(text), counts.count_chunk, []

    def counting(chunk, **rule):
        if len(done) == 6 and not resumed:
            raise KeyboardInterrupt
        done.append(chunk)
        return count_chunk(chunk, **rule)

    monkeypatch.setattr(counts, "count_chunk", counting)
    resumed = False
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as one:
        mn.train(corpus, "bpe_frequency", 500, engine="numba", executor=one)
    resumed = True
    first = mn.train(corpus, "bpe_frequency", 500, engine="numba")
    mn.train(corpus, "length_penalized", 400, mix="temperature")
    assert len(done) == len(set(done)) == sum(map(len, corpus._chunks.values()))
    next(counts.cache.cached("work").iterdir()).write_bytes(b"damaged")
    assert mn.train(corpus, "bpe_frequency", 500, engine="numba").fingerprint == first.fingerprint


@pytest.mark.slow
def test_many_texts_are_cut_apart_again():
    texts = ["", "नाव", "a boat of more than twelve bytes"] * 40_000
    assert storage.cut_at(*storage.utf8(pl.Series(texts))).to_list() == texts


def test_a_sample_does_not_hold_on_to_its_source():
    """Run apart, where nothing else has freed memory for the sample to hide in."""
    script = """
import polars as pl, psutil
from mutant_nb.corpus import corpus
corpus.IN_MEMORY_BYTES = 0
lines = pl.select(pl.int_range(20_000).cast(pl.String).str.pad_end(400)).to_series()
text = corpus.Corpus(corpus.gather(("text", lines + str(n)) for n in range(40)), "320 MB")
before = psutil.Process().memory_info().rss
samples = corpus.sample_share(text, 0.01, 0), corpus.sample_evenly(text, 3_000_000)
print(psutil.Process().memory_info().rss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 200e6


def test_a_total_has_the_interval_of_as_many_documents():
    lengths = np.random.default_rng(0).integers(1, 20, 1500)
    text = {"en": ["a" * length for length in lengths]}
    found = mn.evaluate(byte_tokenizer(), text, metrics="tokens")
    low, value, high = found["low", "value", "high"].row(0)
    assert value == lengths.sum() == pytest.approx((low + high) / 2)
    assert high - low == pytest.approx(2 * 1.96 * lengths.std() * 1500**0.5, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["tokenizers", "numba"])
def test_counts_equal_a_counter(text, small_chunks, trainer):
    pattern = PRETOKENIZERS["llama4"].pattern
    expected = Counter(part for line in text["text"] for part in split(pattern, line))
    recipe = make_recipe({"algorithm": "bpe_frequency", "engine": trainer})
    table, sampled = counts.count_pretokens(Mix(mn.read_corpus(text)), pattern, recipe)
    assert dict(table.rows()) == expected and not sampled


def test_thinning_keeps_the_common_and_the_expected_counts():
    table = pl.DataFrame({"pretoken": [f"{n:05}" for n in range(20_000)]})
    table = table.with_columns(count=1 + 2000 // pl.int_range(1, 20_001))
    kept = counts.thinned(table, 25_000, np.random.default_rng(0))
    assert kept.height == 5000 and kept.head(100).equals(table.head(100))
    rare = [t.filter(pl.col("pretoken") > "02000")["count"].sum() for t in (table, kept)]
    assert rare[1] == pytest.approx(rare[0], rel=0.05)
    assert kept.equals(counts.thinned(table.reverse(), 25_000, np.random.default_rng(0)))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["mutant", "mutant_plus", "unigram_lm", "boundless_bpe"])
def test_past_the_limit_the_recipe_repeats_the_sample(small_text, algorithm, monkeypatch, tmp_path):
    monkeypatch.setattr("mutant_nb.training.mix.BASE_BYTES", 1e9 - 600_000)
    with pytest.warns(mn.Notice) as caught:
        tokenizer = mn.train(small_text, algorithm, 700, memory_gb=1)
    assert "the limit is 1.0" in str(caught[0].message) and tokenizer.recipe["sampled"]
    assert tokenizer.recipe["settings"]["engine"] != "tokenizers"
    assert tokenizer.decode(tokenizer.encode("भारत a")) == "भारत a"
    monkeypatch.undo()
    mn.save_recipe(tokenizer, tmp_path / "recipe.toml")
    reseeded = tokenizer.recipe["settings"]["sample"] | {"seed": 1}
    with pytest.warns(mn.Notice, match="was sampled"):
        again = mn.train(small_text, recipe=tmp_path / "recipe.toml")
        other = mn.train(small_text, recipe=tmp_path / "recipe.toml", sample=reseeded)
    assert again.recipe == tokenizer.recipe
    assert again.fingerprint == tokenizer.fingerprint != other.fingerprint


@pytest.mark.parametrize("seed", range(6))
def test_a_language_of_few_long_documents_gets_its_share_of_a_sample(seed):
    lines = [f"Line {n} of a long book." for n in range(4000)]
    book = "\n".join(f"किताब की पंक्ति {n}।" for n in range(4000))
    text = mn.read_corpus({"en": lines, "hi": [book], "ta": ["வணக்கம்"]})
    mix = Mix(text, SampleSizes(stage_2_bytes=text.size // 5, seed=seed))
    old, new = (mix.for_stage_2(version)[0].corpus for version in (1, 2))
    assert old.sizes["hin_Deva"] in (0, len(book.encode()))
    assert new.sizes["hin_Deva"] == pytest.approx(len(book.encode()) / 5, rel=0.05)
    assert all(passage in book for passage in new.texts("hi"))
    assert new.texts("en").equals(old.texts("en")) and new.texts("ta").to_list() == ["வணக்கம்"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The text was sampled")
def test_the_default_learns_from_a_sample_of_one_document(small_text):
    book = {"hi": ["\n".join(small_text.texts("hi"))]}
    sample = {"stage_2_bytes": len(book["hi"][0].encode()) // 3, "seed": 3}
    with pytest.raises(mn.InputError, match="The sample holds no document"):
        mn.train(book, vocab_size=600, sample=sample, trainer_version=1)
    # With nothing to choose tokens on, it would take a token for each character or more.
    sampled = mn.train(book, vocab_size=600, sample=sample)
    assert len(sampled.encode(book["hi"][0])) < 0.7 * len(book["hi"][0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The text was sampled")
def test_merges_are_checked_against_the_words_that_thinning_kept(
    small_text, small_chunks, monkeypatch
):
    from mutant_nb.training import fewest_tokens

    tables, candidates = [], fewest_tokens._candidates
    spy = lambda *given: tables.extend(given[1:3]) or candidates(*given)  # noqa: E731
    monkeypatch.setattr(fewest_tokens, "_candidates", spy)
    text = small_text.select(["hi", "ta", "en"]).to_polars()
    mn.train(text, vocab_size=600, sample={"pretoken_bytes": 5000})
    words, seen = (set(table["pretoken"]) for table in tables)
    assert words == seen and sum(len(word.encode()) for word in words) <= 5000


@pytest.mark.slow
def test_auto_takes_numba_for_a_large_corpus_without_a_word(small_text, monkeypatch):
    needs = [mn.estimate_memory(small_text, "mutant", engine=e) for e in ("auto", "numba")]
    assert needs[0] > needs[1] > 0.5
    small = mn.train(small_text, "mutant", 400)
    monkeypatch.setattr("mutant_nb.training.recipe.SMALL_BYTES", 1000)
    with warnings.catch_warnings(action="error"):
        large = mn.train(small_text, "mutant", 400)
    assert [t.recipe["settings"]["engine"] for t in (small, large)] == ["tokenizers", "numba"]
    assert small.fingerprint == large.fingerprint


def test_synthetic_text_keeps_making_new_words_and_sentences(small_text, tmp_path):
    scope = {}
    for cell in code_cells("speed"):
        if "setup" in cell.metadata.get("tags", ()) or "def write_synthetic" in cell.source:
            exec(cell.source, scope)
    scope["write_synthetic"](small_text, 2_000_000, tmp_path)
    lines = mn.read_corpus(tmp_path).to_polars()["text"]
    assert lines.str.len_bytes().sum() == pytest.approx(2e6, rel=0.1)
    words = lines.str.split(" ").explode()
    assert words.n_unique() > 1.3 * words.head(len(words) // 2).n_unique()


@pytest.mark.slow
def test_dask_gives_the_same_when_a_worker_is_killed(
    in_one_piece, text, small_chunks, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=0, **local) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads", "1"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with distributed.Client(cluster, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
                executor, submitted = client.get_executor(pure=False), []

                class Unlucky:
                    def submit(self, *job):
                        submitted.append(executor.submit(*job))
                        if len(submitted) == 20:
                            submitted[0].result()
                            time.sleep(0.02)
                            workers[0].kill()
                        return submitted[-1]

                assert everything(mn.read_corpus(text), executor=Unlucky()) == in_one_piece
                assert len(submitted) > 100 and workers[0].poll() is not None

            (tmp_path / "hi.txt").write_text("\n".join(text["text"].tail(50)), encoding="utf-8")
            flags = [
                "--data",
                tmp_path / "hi.txt",
                "--tokenizer",
                "mutant",
                "--tokenizer",
                tmp_path / "t",
            ]
            arguments = [
                "train",
                tmp_path / "hi.txt",
                "--vocab-size",
                "300",
                "--out",
                tmp_path / "t",
            ]
            flags += ["--vocab-size", "300", "--out", tmp_path / "report"]
            sent, submit = [], distributed.Client.submit

            def noting(client, *task, **options):
                sent.append(pickle.dumps(task))
                return submit(client, *task, **options)

            monkeypatch.setattr(distributed.Client, "submit", noting)
            for words in (arguments, ["report", *flags]):
                assert main([*map(str, words), "--scheduler", cluster.scheduler_address]) == 0
            assert "vegaEmbed" in (tmp_path / "report/languages/hin_Deva.html").read_text("utf-8")
            # A worker has the package in a place of its own.
            assert b'"cells"' in b"".join(sent) and bytes(bundled("notebooks")) not in b"".join(
                sent
            )
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_a_scheduler_address_that_makes_no_sense():
    pytest.importorskip("distributed")
    with pytest.raises(mn.InputError, match="no Dask scheduler"), on_scheduler("nonsense://"):
        pass


@pytest.mark.slow
def test_importing_loads_nothing_heavy():
    script = "import sys, mutant_nb.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"torch", "numba", "dask", "altair", "transformers"}


def test_many_languages_share_one_bound_on_what_waits_in_memory(monkeypatch):
    monkeypatch.setattr(storage, "_WAITING_BYTES", 20_000)
    runs = [(f"label{n % 50}", pl.Series([f"{n:0500}"])) for n in range(1000)]
    gathered = storage.gather(runs)
    assert sum(len(own) for own in gathered.values()) >= 1000 * 500 // 20_000 + 50
    texts = [text for chunk in gathered["label7"] for text in chunk.texts()]
    assert texts == [f"{n:0500}" for n in range(7, 1000, 50)]
