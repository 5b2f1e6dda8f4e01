"""The `mutant-nb` command. Each command's arguments are followed by what it does with them."""

import argparse
import difflib
import io
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import polars as pl
from tqdm import tqdm

import mutant_nb as mn
from mutant_nb.cli.lab import copy_notebooks, offer_refresh, open_lab
from mutant_nb.corpus.datasets import is_data_folder, open_data
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.public_sets import public_set
from mutant_nb.errors import InputError, Notice, TrainingError, plural
from mutant_nb.metrics.definitions import choose
from mutant_nb.metrics.evaluate import needs_english
from mutant_nb.metrics.tally import as_tests, contestants
from mutant_nb.results import results_path
from mutant_nb.runtime.outputs import claim
from mutant_nb.runtime.parallel import on_scheduler, tune_process
from mutant_nb.runtime.text import read_text
from mutant_nb.tokenizer.save import claim_folder, source_paths
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.train import needed_memory, plan_training, run_recipe

_TERMINAL_METRICS = ("tokens", "fertility", "bytes_per_token", "nsl", "premium", "unknown_rate")
_TOKENIZER_HELP = "a baseline, a path or a hub id"
_RIVAL_HELP = "a baseline, a path, a hub id, or FILE.py:FUNCTION"
_PATHS_HELP = "files, folders, or a data folder"
_MIN_COUNT_HELP = "learn no token that occurs fewer times (default: 2)"
_NAMES: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "NAME"}
# Left out, it is None and not False, so that a recipe's own value stands.
_SWITCH: dict[str, Any] = {"action": "store_const", "const": True}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Indic names, on a terminal without them
    options = _parse(list(sys.argv[1:] if arguments is None else arguments))
    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        warnings.showwarning = lambda message, *_: tqdm.write(f"notice: {message}", sys.stderr)
        try:
            with on_scheduler(getattr(options, "scheduler", None)):
                return int(options.run(options))
        except InputError as error:
            status, message = 2, f"error: {error}"
        except TrainingError as error:
            status, message = 1, f"error: {error}"
        except OSError as error:
            status, message = 1, f"error: {error}. Check the disk and the path, then run it again."
        except MemoryError:
            status, message = 1, "error: out of memory. Lower --memory-gb, or give less text."
        except KeyboardInterrupt:
            status, message = 130, "Stopped. Finished work is kept."
    print(message, file=sys.stderr)
    return status


def _parse(arguments: list[str]) -> Namespace:
    parser = _parser()
    if arguments[:1] != ["lab"]:
        return parser.parse_args(arguments)
    # argparse would take the first word after `--` for DIR.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, unknown = parser.parse_known_args(arguments[:end])
    if unknown:
        parser.error(f"unknown option {unknown[0]}. Put Jupyter's options after `--`.")
    options.jupyter = arguments[end + 1 :]
    return options


class _Parser(ArgumentParser):
    def parse_known_args(  # type: ignore[override]
        self, args: Sequence[str] | None = None, namespace: None = None
    ) -> tuple[Namespace, list[str]]:
        """Name the nearest flag before complaining that a required one is missing."""
        flags = self._option_string_actions
        for word in args or ():
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in flags and self.get_default("run"):
                for nearest in difflib.get_close_matches(flag, flags, n=1):
                    self.error(f"unknown option {flag}. Did you mean {nearest}?")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def _parser() -> ArgumentParser:
    parser = _Parser(prog="mutant-nb", description="Design and judge multilingual tokenizers.")
    parser.add_argument("--version", action="version", version=mn.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (add_arguments, run) in _COMMANDS.items():
        command = commands.add_parser(
            name, help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=run)
        add_arguments(command)
    return parser


def _text_arguments(command: ArgumentParser) -> None:
    """Those of every command that reads text."""
    add = command.add_argument_group("reading text").add_argument
    only = "use only this language; may be repeated"
    add("--language", action="append", metavar="CODE", help=only)
    add("--as-language", metavar="CODE", help="take all the text to be in this language")
    add("--text-column", metavar="NAME", help="the column of a table that holds the text")
    encoding = "the encoding of text files (default: utf-8)"
    add("--encoding", default="utf-8", metavar="NAME", help=encoding)
    add("--skip-bad-lines", action="store_true", help="skip and count unreadable lines")
    command.add_argument("--scheduler", metavar="ADDRESS", help="work on the Dask cluster there")
    replace = "replace what is in the way at --out, but never an input"
    command.add_argument("--overwrite", action="store_true", help=replace)


def _read_options(options: Namespace) -> ReadOptions:
    return ReadOptions(
        options.text_column, options.encoding, options.skip_bad_lines, options.as_language
    )


def _read(paths: list[Path], options: Namespace) -> mn.Corpus:
    return mn.read_corpus(paths, options.language, **asdict(_read_options(options)))


def _train_parts(paths: list[Path]) -> list[Path]:
    return [path / "train" if is_data_folder(path) else path for path in paths]


def _report_arguments(command: ArgumentParser) -> None:
    _text_arguments(command)
    add = command.add_argument
    folders = "data folders (default: $MUTANT_NB_DATA, else the fetched data, else the starter)"
    add("--data", action="extend", nargs="+", type=Path, metavar="DIR", help=folders)
    where = "where to write the report (default: reports/latest)"
    add("--out", type=Path, metavar="DIR", default=Path("reports/latest"), help=where)
    add("--tokenizer", **_NAMES, default=[], help=f"an algorithm to train, or {_RIVAL_HELP}")
    add("--baseline", metavar="NAME", help="what the others are compared with (default: llama4)")
    size = "the number of tokens (default: 32768, or 16384 on the starter)"
    add("--vocab-size", type=int, metavar="N", help=size)
    add("--notebooks", type=Path, metavar="DIR", help="your own report notebooks, changed or new")
    add("--quote", action="store_true", help="show cuts in your own text, and not in public text")


def _report(options: Namespace) -> int:
    """Train, evaluate, and write linked pages."""
    tune_process()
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


def _training_arguments(command: ArgumentParser, has_base: bool) -> None:
    """Those that `train`, `extend` and `prune` share."""
    _text_arguments(command)
    add = command.add_argument
    name = "its name in results"
    mix = "how to weigh the languages: proportional, temperature or parity"
    if has_base:
        add("base", metavar="BASE", help=_TOKENIZER_HELP)
    else:
        name, mix = f"{name} (default: the folder's)", f"{mix}; shares go in a recipe"
    add("paths", nargs="+", type=Path, metavar="PATH", help=_PATHS_HELP)
    add("--out", type=Path, metavar="DIR", required=True, help="where to save the tokenizer")
    add("--name", metavar="NAME", help=name)
    add("--curate", **_SWITCH, help="drop junk and duplicates first")
    add("--mix", metavar="NAME", help=mix)
    add("--dev", type=Path, metavar="PATH", help="parallel text to tune --mix parity on")
    limit = "sample the text to fit this memory (default: three quarters of the machine's)"
    add("--memory-gb", type=float, metavar="N", help=limit)


def _training_text(options: Namespace, whole: bool = False) -> mn.Corpus:
    """Of a data folder, what `evaluate` and `report` will not test on, unless `whole`."""
    paths = options.paths
    if whole or len(paths) > 1 or not is_data_folder(paths[0]):
        return _read(_train_parts(paths), options)
    corpus = open_data(paths[0], options.language, _read_options(options)).train
    if corpus is None:
        raise InputError(f"{paths[0] / 'train'}: no text in these languages. Choose others.")
    return corpus


def _save(tokenizer: mn.Tokenizer, options: Namespace) -> int:
    tokenizer.save(options.out.expanduser(), overwrite=options.overwrite)
    print(f"Saved {tokenizer.vocab_size:,} tokens to {options.out}")
    engines = tokenizer.engines
    for engine, reason in engines.filter(runs=False).select("engine", "why_not").rows():
        print(f"Not in {engine}: {reason}")
    print(f"It runs in: {', '.join(engines.filter('runs')['engine']) or 'no other engine'}.")
    return 0


def _train_arguments(command: ArgumentParser) -> None:
    _training_arguments(command, has_base=False)
    add = command.add_argument
    add("--recipe", type=Path, metavar="FILE", help="a TOML file of settings; flags override it")
    add("--algorithm", metavar="NAME", help="the algorithm to train (default: fewest_tokens)")
    add("--vocab-size", type=int, metavar="N", help="the number of tokens (default: 32768)")
    splits = "words, llama4, indic, gpt2, whitespace, space_prefix, or regex:PATTERN"
    add("--pretokenizer", metavar="NAME", help=splits)
    add("--normalizer", metavar="NAME", help="none (the default), nfc, nfd or nfkc")
    add("--min-count", type=int, metavar="N", help=_MIN_COUNT_HELP)
    transition = "where mutant's stage 2 starts (default: 0.9)"
    add("--transition", type=float, metavar="SHARE", help=transition)
    add("--special-token", action="append", metavar="TEXT", help="a control token; may be repeated")
    roles = "a control token with its role (bos, eos, pad, unk, sep, cls or mask); may be repeated"
    add("--role", action="append", nargs=2, metavar=("ROLE", "TEXT"), help=roles)
    add("--chat-template", metavar="NAME", help="chatml, or a file of Jinja")
    add("--reserved", type=int, metavar="N", help="how many control tokens to keep for later")
    multiple = "round the vocabulary up to a multiple of this"
    add("--multiple-of", type=int, metavar="N", help=multiple)
    add("--single-digits", **_SWITCH, help="make each digit a token")
    ported = "make a BPE for tiktoken; with --algorithm fewest_tokens, a model for SentencePiece"
    add("--portable", **_SWITCH, help=ported)
    add("--lexicon", type=Path, metavar="PATH", help="words and their morphs, for morpheme_bpe")
    add("--engine", metavar="NAME", help="auto, tokenizers or numba")


def _train(options: Namespace) -> int:
    """Train a tokenizer and save it as a folder."""
    names = """algorithm vocab_size pretokenizer normalizer min_count transition engine memory_gb
        name lexicon curate mix dev chat_template reserved multiple_of single_digits portable"""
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


def _extend_arguments(command: ArgumentParser) -> None:
    _training_arguments(command, has_base=True)
    add = command.add_argument
    add("--add", type=int, default=4096, metavar="N", help="how many (default: %(default)s)")
    add("--min-count", type=int, default=Recipe.min_count, metavar="N", help=_MIN_COUNT_HELP)
    marks = "widen a regex that cuts at vowel signs, or keep to its cuts (default: span them)"
    add("--join-marks", action=argparse.BooleanOptionalAction, help=marks)
    kept = "leave the ids of English and code (default: unless they are in the text)"
    add("--keep-english", action=argparse.BooleanOptionalAction, help=kept)


def _extend(options: Namespace) -> int:
    """Add tokens for new languages to a model's tokenizer."""
    return _adapt(options, mn.extend, "add", "join_marks", "keep_english", "min_count")


def _prune_arguments(command: ArgumentParser) -> None:
    _training_arguments(command, has_base=True)
    size = "how many tokens to keep"
    command.add_argument("--vocab-size", type=int, metavar="N", required=True, help=size)


def _prune(options: Namespace) -> int:
    """Remove the tokens that a text needs least."""
    return _adapt(options, mn.prune, "vocab_size")


def _adapt(options: Namespace, job: Callable[..., mn.Tokenizer], *own_settings: str) -> int:
    out = options.out.expanduser()
    claim_folder(out, options.overwrite, [options.paths, options.dev, source_paths(options.base)])
    names = (*own_settings, "name", "curate", "mix", "dev", "memory_gb")
    settings = {name: getattr(options, name) for name in names}
    return _save(job(mn.load(options.base), _training_text(options), **settings), options)


def _evaluate_arguments(command: ArgumentParser) -> None:
    _text_arguments(command)
    add = command.add_argument
    add("path", type=Path, metavar="PATH", help="a file, a folder, or a data folder")
    add("--tokenizer", **_NAMES, required=True, help=_RIVAL_HELP)
    add("--baseline", metavar="NAME", help="adds nsl against this tokenizer")
    add("--metric", **_NAMES, help="the metrics to compute (default: all that apply)")
    add("--out", type=Path, metavar="FILE", help="write a .csv or .parquet; do not print")


def _evaluate(options: Namespace) -> int:
    """Score tokenizers on text."""
    out = options.out and results_path(options.out)
    inputs = [options.path, *map(source_paths, [*options.tokenizer, options.baseline])]
    if out:
        claim(out.parent, "table", [out.name], options.overwrite, inputs)
    asked = choose(options.metric)
    tokenizers, baseline = contestants(options.tokenizer, options.baseline)
    tests: Sequence[object]
    if is_data_folder(options.path):
        tests = open_data(options.path, options.language, _read_options(options)).tests
    elif public_set(options.path):
        tests = as_tests(options.path, options.language, not asked or needs_english(asked))
    else:
        tests = [_read([options.path], options)]
    results = mn.evaluate(tokenizers, tests, baseline=baseline, metrics=options.metric)
    if out:
        mn.save_results(results, out, overwrite=options.overwrite)
        print(f"Wrote {plural(results.height, 'result')} to {out}")
    else:
        print(_terminal_table(results, options.metric))
    return 0


def _terminal_table(results: pl.DataFrame, metrics: list[str] | None) -> str:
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


def _tokenize_arguments(command: ArgumentParser) -> None:
    _text_arguments(command)
    add = command.add_argument
    add("tokenizer", metavar="TOKENIZER", help=_TOKENIZER_HELP)
    add("paths", nargs="+", type=Path, metavar="PATH", help=_PATHS_HELP)
    add("--out", type=Path, metavar="DIR", required=True, help="where to write the shards")
    share = "the share of the documents that go to validation shards (default: none)"
    add("--validation", type=float, default=0.0, metavar="SHARE", help=share)
    add("--seed", type=int, default=0, metavar="N", help="for the order of the documents")
    add("--keep-held-out", action="store_true", help="also write the tenth that is for testing")
    add("--eos", metavar="TEXT", help="what ends a document (default: the token with that role)")


def _tokenize(options: Namespace) -> int:
    """Write a corpus as shards of ids for pretraining."""
    tokenizer, text = mn.load(options.tokenizer), _training_text(options, options.keep_held_out)
    given = {name: getattr(options, name) for name in ("validation", "seed", "eos", "overwrite")}
    given["hold_out"] = [] if options.keep_held_out else None
    shards = mn.tokenize(tokenizer, text, options.out, **given)
    tokens = plural(int(shards["length"].sum()), "token")
    print(f"Wrote {tokens} in {plural(shards.height, 'shard')} to {options.out}")
    return 0


def _export_arguments(command: ArgumentParser) -> None:
    add = command.add_argument
    add("tokenizer", metavar="TOKENIZER", help=_TOKENIZER_HELP)
    add("path", type=Path, metavar="FILE", help="a name that ends in .gguf, .tiktoken or .model")
    add("--text", type=Path, metavar="PATH", help="more text for the engine to check")
    add("--allow-inexact", action="store_true", help="accept a difference in the ids")
    add("--overwrite", action="store_true", help="replace a file that export did not write")
    add("--with-model", action="store_true", help="TOKENIZER is a model: add its weights to .gguf")
    script = "llama.cpp's convert_hf_to_gguf.py, to write the weights of any model with"
    add("--converter", type=Path, metavar="FILE", help=script)
    add(
        "--weights", type=Path, metavar="FILE", help="a model's .gguf, to copy with this vocabulary"
    )


def _export(options: Namespace) -> int:
    """Write a tokenizer for another engine."""
    path = options.path.expanduser()
    claim(path.parent, "export", [path.name], True, source_paths(options.tokenizer))
    is_model = options.with_model or options.converter
    if is_model and options.weights:
        raise InputError("--weights and --with-model are two sources of weights. Give one.")
    source: Any = mn.lm.load_model if is_model else mn.load
    names = ("text", "allow_inexact", "overwrite", "converter" if is_model else "weights")
    given = {name: getattr(options, name) for name in names}
    result = source(options.tokenizer).export(options.path, **given)
    print(f"Wrote {options.path}: {result}.")
    return 0


def _fetch_arguments(command: ArgumentParser) -> None:
    add = command.add_argument
    sets = "flores200, sigmorphon2022, unimorph or wikipedia (default: all)"
    add("sets", nargs="*", metavar="SET", help=sets)
    add("--data", type=Path, metavar="DIR", help="the data folder to fill")
    add("--language", action="append", metavar="CODE", help="fetch this language; may be repeated")
    add("--overwrite", action="store_true", help="replace files that fetch did not write")
    size = "the size of each language's Wikipedia sample (default: %(default)s)"
    add("--megabytes", type=float, default=10, metavar="N", help=size)


def _fetch(options: Namespace) -> int:
    """Download public text to train and test on."""
    from mutant_nb.corpus.fetch import fetch

    folder = fetch(
        options.sets, options.data, options.language, options.megabytes, overwrite=options.overwrite
    )
    print(f"The data is in {folder}")
    return 0


def _lab_arguments(command: ArgumentParser) -> None:
    command.usage = "%(prog)s [-h] [--refresh] [DIR] [-- JUPYTER_OPTION...]"
    command.epilog = "Options after -- go to Jupyter: mutant-nb lab -- --no-browser --port 8890"
    add = command.add_argument
    where = "where to put them (default: %(default)s); copies that are there already are kept"
    add("folder", nargs="?", type=Path, default=Path("mutant-nb-lab"), metavar="DIR", help=where)
    refresh = "refresh copies from another version without asking; your edits move to old-copies/"
    add("--refresh", action="store_true", help=refresh)


def _lab(options: Namespace) -> int:
    """Copy the playground and the lessons, and open JupyterLab on them."""
    folder = options.folder.expanduser()
    if outdated := copy_notebooks(folder):
        offer_refresh(folder, outdated, agreed=options.refresh)
    print(f"Opening JupyterLab in {folder}", flush=True)
    return open_lab(folder, options.jupyter)


#: A command's docstring is its help.
_COMMANDS = {
    "report": (_report_arguments, _report),
    "train": (_train_arguments, _train),
    "extend": (_extend_arguments, _extend),
    "prune": (_prune_arguments, _prune),
    "evaluate": (_evaluate_arguments, _evaluate),
    "tokenize": (_tokenize_arguments, _tokenize),
    "export": (_export_arguments, _export),
    "fetch": (_fetch_arguments, _fetch),
    "lab": (_lab_arguments, _lab),
}
