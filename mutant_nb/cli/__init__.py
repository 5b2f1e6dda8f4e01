"""The `mutant-nb` command: argument parsing only."""

import argparse
import difflib
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

from mutant_nb import __version__
from mutant_nb.cli import commands
from mutant_nb.errors import InputError, Notice, TrainingError
from mutant_nb.runtime.parallel import on_scheduler
from mutant_nb.training.recipe import Recipe


class _Parser(argparse.ArgumentParser):
    def parse_known_args(  # type: ignore[override]
        self, args: Sequence[str] | None = None, namespace: None = None
    ) -> tuple[argparse.Namespace, list[str]]:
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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mutant-nb", description="Design and judge multilingual tokenizers.")
    parser.add_argument("--version", action="version", version=__version__)
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def bare_command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = choices.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=getattr(commands, name))
        return sub

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = bare_command(name, summary)
        add = sub.add_argument_group("reading text").add_argument
        add(
            "--language",
            action="append",
            metavar="CODE",
            help="use only this language; may be repeated",
        )
        add("--as-language", metavar="CODE", help="take all the text to be in this language")
        add("--text-column", metavar="NAME", help="the column of a table that holds the text")
        add(
            "--encoding",
            default="utf-8",
            metavar="NAME",
            help="the encoding of text files (default: utf-8)",
        )
        add("--skip-bad-lines", action="store_true", help="skip and count unreadable lines")
        sub.add_argument("--scheduler", metavar="ADDRESS", help="work on the Dask cluster there")
        replace = "replace what is in the way at --out, but never an input"
        sub.add_argument("--overwrite", action="store_true", help=replace)
        return sub

    def learner(name: str, summary: str, base: bool = False) -> Callable[..., argparse.Action]:
        add = command(name, summary).add_argument
        if base:
            add("base", metavar="BASE", help="a baseline, a path or a hub id")
        add("paths", nargs="+", type=Path, metavar="PATH", help="files, folders, or a data folder")
        add("--out", type=Path, metavar="DIR", required=True, help="where to save the tokenizer")
        add(
            "--name",
            metavar="NAME",
            help="its name in results" + " (default: the folder's)" * (not base),
        )
        add("--curate", action="store_const", const=True, help="drop junk and duplicates first")
        mixes = "how to weigh the languages: proportional, temperature or parity"
        add("--mix", metavar="NAME", help=mixes + "; shares go in a recipe" * (not base))
        add("--dev", type=Path, metavar="PATH", help="parallel text to tune --mix parity on")
        limit = "sample the text to fit this memory (default: three quarters of the machine's)"
        add("--memory-gb", type=float, metavar="N", help=limit)
        return add

    many: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "NAME"}
    add = command("report", "Train, evaluate, and write linked pages.").add_argument
    folders = "data folders (default: $MUTANT_NB_DATA, else the fetched data, else the starter)"
    add("--data", action="extend", nargs="+", type=Path, metavar="DIR", help=folders)
    where = "where to write the report (default: reports/latest)"
    add("--out", type=Path, metavar="DIR", default=Path("reports/latest"), help=where)
    add("--tokenizer", **many, default=[], help="an algorithm to train, or a rival to load")
    add("--baseline", metavar="NAME", help="what the others are compared with (default: llama4)")
    size = "the number of tokens (default: 32768, or 16384 on the starter)"
    add("--vocab-size", type=int, metavar="N", help=size)
    add("--notebooks", type=Path, metavar="DIR", help="your own report notebooks, changed or new")
    add("--quote", action="store_true", help="show cuts in your own text, and not in public text")

    add = learner("train", "Train a tokenizer and save it as a folder.")
    add("--recipe", type=Path, metavar="FILE", help="a TOML file of settings; flags override it")
    add("--algorithm", metavar="NAME", help="the algorithm to train (default: fewest_tokens)")
    add("--vocab-size", type=int, metavar="N", help="the number of tokens (default: 32768)")
    add(
        "--pretokenizer",
        metavar="NAME",
        help="words, llama4, indic, gpt2, whitespace, space_prefix, or regex:PATTERN",
    )
    add("--normalizer", metavar="NAME", help="none (the default), nfc, nfd or nfkc")
    rare = "learn no token that occurs fewer times (default: 2)"
    add("--min-count", type=int, metavar="N", help=rare)
    add(
        "--transition",
        type=float,
        metavar="SHARE",
        help="where mutant's stage 2 starts (default: 0.9)",
    )
    add("--special-token", action="append", metavar="TEXT", help="a control token; may be repeated")
    roles = "a control token with its role (bos, eos, pad, unk, sep, cls or mask); may be repeated"
    add("--role", action="append", nargs=2, metavar=("ROLE", "TEXT"), help=roles)
    add("--chat-template", metavar="NAME", help="chatml, or a file of Jinja")
    add("--reserved", type=int, metavar="N", help="how many control tokens to keep for later")
    add(
        "--multiple-of", type=int, metavar="N", help="round the vocabulary up to a multiple of this"
    )
    add("--single-digits", action="store_const", const=True, help="make each digit a token")
    ported = "make a BPE for tiktoken; with --algorithm fewest_tokens, a model for SentencePiece"
    add("--portable", action="store_const", const=True, help=ported)
    add("--lexicon", type=Path, metavar="PATH", help="words and their morphs, for morpheme_bpe")
    add("--engine", metavar="NAME", help="auto, tokenizers or numba")

    add = learner("extend", "Add tokens for new languages to a model's tokenizer.", base=True)
    add("--add", type=int, default=4096, metavar="N", help="how many (default: %(default)s)")
    add("--min-count", type=int, default=Recipe.min_count, metavar="N", help=rare)
    add("--join-marks", action="store_true", help="widen a regex that cuts at vowel signs")
    kept = "leave the ids of English and code (default: unless they are in the text)"
    add("--keep-english", action=argparse.BooleanOptionalAction, help=kept)

    add = learner("prune", "Remove the tokens that a text needs least.", base=True)
    add("--vocab-size", type=int, metavar="N", required=True, help="how many tokens to keep")

    add = command("evaluate", "Score tokenizers on text.").add_argument
    add("path", type=Path, metavar="PATH", help="a file, a folder, or a data folder")
    add("--tokenizer", **many, required=True, help="a baseline, a path or a hub id")
    add("--baseline", metavar="NAME", help="adds nsl against this tokenizer")
    add("--metric", **many, help="the metrics to compute (default: all that apply)")
    add("--out", type=Path, metavar="FILE", help="write a .csv or .parquet; do not print")

    add = command("tokenize", "Write a corpus as shards of ids for pretraining.").add_argument
    add("tokenizer", metavar="TOKENIZER", help="a baseline, a path or a hub id")
    add("paths", nargs="+", type=Path, metavar="PATH", help="files, folders, or a data folder")
    add("--out", type=Path, metavar="DIR", required=True, help="where to write the shards")
    add("--eos", metavar="TEXT", help="what ends a document (default: the token with that role)")

    add = bare_command("export", "Write a tokenizer for another engine.").add_argument
    add("tokenizer", metavar="TOKENIZER", help="a baseline, a path or a hub id")
    add("path", type=Path, metavar="FILE", help="a name that ends in .gguf, .tiktoken or .model")
    add("--text", type=Path, metavar="PATH", help="more text for the engine to check")
    add("--allow-inexact", action="store_true", help="accept a difference in the ids")
    add("--overwrite", action="store_true", help="replace a file that export did not write")
    add("--with-model", action="store_true", help="TOKENIZER is a model: add its weights to .gguf")

    add = bare_command("fetch", "Download public text to train and test on.").add_argument
    sets = "flores200, sigmorphon2022, unimorph or wikipedia (default: all)"
    add("sets", nargs="*", metavar="SET", help=sets)
    add("--data", type=Path, metavar="DIR", help="the data folder to fill")
    add("--language", action="append", metavar="CODE", help="fetch this language; may be repeated")
    add("--overwrite", action="store_true", help="replace files that fetch did not write")
    size = "the size of each language's Wikipedia sample (default: %(default)s)"
    add("--megabytes", type=float, default=10, metavar="N", help=size)

    lab = bare_command("lab", "Copy the playground and the lessons, and open JupyterLab on them.")
    lab.usage = "%(prog)s [-h] [DIR] [-- JUPYTER_OPTION...]"
    lab.epilog = "Options after -- go to Jupyter: mutant-nb lab -- --no-browser --port 8890"
    where = "where to put them (default: %(default)s); copies that are there already are kept"
    lab.add_argument(
        "folder", nargs="?", type=Path, default=Path("mutant-nb-lab"), metavar="DIR", help=where
    )
    return parser


def _parse(arguments: list[str]) -> argparse.Namespace:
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
