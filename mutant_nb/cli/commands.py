"""What each command does with its parsed arguments. Each returns the exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

import mutant_nb as mn
from mutant_nb.cli.lab import copy_notebooks, open_lab
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.datasets import is_data_folder, open_data
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.read import read_corpus
from mutant_nb.errors import InputError, plural
from mutant_nb.metrics.catalogue import choose
from mutant_nb.metrics.evaluate import evaluate as score
from mutant_nb.metrics.tally import contestants
from mutant_nb.results import results_path, save_results
from mutant_nb.runtime.outputs import claim
from mutant_nb.runtime.text import read_text
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.save import claim_folder, source_paths
from mutant_nb.tokenizer.shards import tokenize as write_shards
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.train import needed_memory, plan_training, run_recipe

_TERMINAL_METRICS = ("tokens", "fertility", "bytes_per_token", "nsl", "premium", "unknown_rate")


def _read_options(options: Namespace) -> ReadOptions:
    return ReadOptions(
        options.text_column, options.encoding, options.skip_bad_lines, options.as_language
    )


def _read(paths: list[Path], options: Namespace) -> Corpus:
    return read_corpus(paths, options.language, **asdict(_read_options(options)))


def _training_text(options: Namespace, whole: bool = False) -> Corpus:
    """Of a data folder, what `evaluate` and `report` will not test on, unless `whole`."""
    paths = options.paths
    if whole or len(paths) > 1 or not is_data_folder(paths[0]):
        return _read([path / "train" if is_data_folder(path) else path for path in paths], options)
    corpus = open_data(paths[0], options.language, _read_options(options)).train
    if corpus is None:
        raise InputError(f"{paths[0] / 'train'}: no text in these languages. Choose others.")
    return corpus


def report(options: Namespace) -> int:
    from mutant_nb.reports.build import Request, build_report

    request = Request(
        options.out,
        options.data,
        options.tokenizer,
        options.language,
        options.vocab_size,
        options.baseline,
        _read_options(options),
        options.notebooks,
        options.scheduler,
        options.overwrite,
        options.quote,
    )
    built = build_report(request)
    for page, cause in built.failures.items():
        print(f"error: {options.out / page.executed} failed: {cause}", file=sys.stderr)
    print(f"Ran {plural(built.ran, 'notebook')}; up to date: {len(built.pages) - built.ran}.")
    print(f"Report: {options.out / 'index.html'}")
    return 1 if built.failures else 0


def train(options: Namespace) -> int:
    names = (
        "algorithm vocab_size pretokenizer normalizer min_count transition engine memory_gb name"
    )
    names += " lexicon curate mix dev chat_template reserved multiple_of single_digits portable"
    settings = {name: getattr(options, name) for name in names.split()}
    settings |= {"special_tokens": options.special_token, "languages": options.language}
    if options.role:
        settings["special_tokens"] = dict(options.role, other=options.special_token or [])
    if (template := options.chat_template) and os.path.isfile(template):  # noqa: PTH113 - never raises
        settings["chat_template"] = read_text(Path(template))
    recipe, name = plan_training(options.recipe, settings)
    paths, out = options.paths, options.out.expanduser()
    claim_folder(out, options.overwrite, [paths, options.recipe, options.dev, options.lexicon])
    corpus = _training_text(options, bool(recipe.hold_out))
    print(f"Training {name}; estimated memory {needed_memory(corpus, recipe):.1f} GB", flush=True)
    return _save(run_recipe(corpus, recipe, name), options)


def _save(tokenizer: Tokenizer, options: Namespace) -> int:
    tokenizer.save(options.out.expanduser(), overwrite=options.overwrite)
    print(f"Saved {tokenizer.vocab_size:,} tokens to {options.out}")
    engines = tokenizer.engines
    for engine, reason in engines.filter(runs=False).select("engine", "why_not").rows():
        print(f"Not in {engine}: {reason}")
    print(f"It runs in: {', '.join(engines.filter('runs')['engine']) or 'no other engine'}.")
    return 0


def extend(options: Namespace) -> int:
    return _adapt(options, mn.extend, "add join_marks keep_english min_count")


def prune(options: Namespace) -> int:
    return _adapt(options, mn.prune, "vocab_size")


def _adapt(options: Namespace, job: Callable[..., Tokenizer], own: str) -> int:
    out = options.out.expanduser()
    claim_folder(out, options.overwrite, [options.paths, options.dev, source_paths(options.base)])
    names = f"{own} name curate mix dev memory_gb".split()
    settings = {name: getattr(options, name) for name in names}
    return _save(job(load(options.base), _training_text(options), **settings), options)


def evaluate(options: Namespace) -> int:
    out = options.out and results_path(options.out)
    inputs = [options.path, *map(source_paths, [*options.tokenizer, options.baseline])]
    if out:
        claim(out.parent, "table", [out.name], options.overwrite, inputs)
    choose(options.metric)
    tokenizers, baseline = contestants(options.tokenizer, options.baseline)
    if is_data_folder(options.path):
        tests = open_data(options.path, options.language, _read_options(options)).tests
    else:
        tests = [_read([options.path], options)]
    results = score(tokenizers, tests, baseline=baseline, metrics=options.metric)
    if out:
        save_results(results, out, overwrite=options.overwrite)
        print(f"Wrote {plural(results.height, 'result')} to {out}")
    else:
        print(_wide(results, options.metric))
    return 0


def tokenize(options: Namespace) -> int:
    tokenizer = load(options.tokenizer)
    paths = [path / "train" if is_data_folder(path) else path for path in options.paths]
    shards = write_shards(
        tokenizer, _read(paths, options), options.out, eos=options.eos, overwrite=options.overwrite
    )
    tokens = plural(int(shards["length"].sum()), "token")
    print(f"Wrote {tokens} in {plural(shards.height, 'shard')} to {options.out}")
    return 0


def export(options: Namespace) -> int:
    path = options.path.expanduser()
    claim(path.parent, "export", [path.name], True, source_paths(options.tokenizer))
    source: Any = mn.lm.load_model if options.with_model else load
    given = {name: getattr(options, name) for name in ("text", "allow_inexact", "overwrite")}
    result = source(options.tokenizer).export(options.path, **given)
    print(f"Wrote {options.path}: {result}.")
    return 0


def fetch(options: Namespace) -> int:
    from mutant_nb.corpus.fetch import fetch

    folder = fetch(
        options.sets, options.data, options.language, options.megabytes, overwrite=options.overwrite
    )
    print(f"The data is in {folder}")
    return 0


def lab(options: Namespace) -> int:
    folder = options.folder.expanduser()
    for path in copy_notebooks(folder):
        print(f"Kept your {path}. Delete it to get the original back.")
    print(f"Opening JupyterLab in {folder}", flush=True)
    return open_lab(folder, options.jupyter)


def _wide(results: pl.DataFrame, metrics: list[str] | None) -> str:
    """A row for each language and tokenizer, for the terminal."""
    keys = ["dataset", "language", "tokenizer", "flagged"]
    table = (
        results.filter(pl.col("metric").is_in(metrics or _TERMINAL_METRICS))
        .pivot("metric", index=keys, values="value")
        .sort(keys[:-2], maintain_order=True)
        .with_columns(pl.selectors.by_name("tokens", require_all=False).cast(pl.Int64))
        .with_columns(note=pl.when("flagged").then(pl.lit("loses text")).otherwise(pl.lit("")))
        .drop("flagged")
    )
    with pl.Config(
        tbl_formatting="NOTHING",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_cell_numeric_alignment="RIGHT",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=60,
        float_precision=3,
    ):
        return str(table)
