"""The playground's text: little enough to train on and to score while the user waits."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mutant_nb.corpus.corpus import Corpus, corpus_of, sample_evenly
from mutant_nb.corpus.datasets import HOLD_OUT_ONE_IN, hold_out, is_data_folder, open_data
from mutant_nb.corpus.languages import CODE, language_name
from mutant_nb.corpus.overlap import unseen
from mutant_nb.corpus.read import ReadOptions, Source, as_corpus, read_corpus
from mutant_nb.corpus.shards import total_bytes
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import CorpusError

SAMPLE_BYTES = 100_000
# Shared among all of the starter's languages, the sample would be too thin to learn any.
STARTER_LANGUAGES = ("eng_Latn", "hin_Deva", "tam_Taml", "urd_Arab")

# Both end at whitespace where they can, and keep one huge document from filling the sample.
_PASSAGE = r"(?s).{1,500}(?:\s|$)|.{1,500}"
_SENTENCE = r"\S.{0,300}?(?:[.!?।॥۔؟᱾꯫](?:\s|$)|。|(?m:$))|\S.{0,300}\s|\S.{0,300}"


@dataclass(frozen=True)
class Texts:
    train: Corpus
    test: Corpus  # sentences, none of them in `train`

    def describe(self) -> str:
        size = total_bytes(self.train.to_polars()["text"])
        names = list(map(language_name, self.train.languages))
        languages = ", ".join(names) if len(names) <= 6 else f"{len(names)} languages"
        return f"{size / 1000:,.{0 if size > 9999 else 2}f} KB of {self.train.name} ({languages})"


def choose_texts(
    corpus: Source | None, languages: Iterable[str] | None, test: Source | None
) -> Texts:
    """Sample a corpus, a data folder or the starter. Without `test`, hold some of it out."""
    if corpus is None:
        corpus, languages = read_corpus(name="starter text"), languages or STARTER_LANGUAGES
        passages = {code: text for code, text in starter_test_text().items() if code != CODE}
        test = read_corpus(passages, name="UDHR") if test is None else test
    elif isinstance(corpus, str | os.PathLike) and is_data_folder(Path(corpus).expanduser()):
        data = open_data(corpus, None, ReadOptions())
        if data.train is None:
            raise CorpusError(f"{corpus}: train/ holds no text. Add some.")
        corpus, test = data.train, data.tests[0] if test is None else test
    source = as_corpus(corpus)
    train = _sample(source.select(languages) if languages else source, _PASSAGE)
    if test is None:
        ample = [code for code in train.languages if len(train.texts(code)) >= HOLD_OUT_ONE_IN]
        train, test = hold_out(train, ample)
    held = as_corpus(test)
    return Texts(train, _filled(unseen(_sample(held, _SENTENCE), train) if held else held))


def _sample(corpus: Corpus, part: str) -> Corpus:
    """Whole documents first, so that a large corpus is never cut up in full."""
    chosen = sample_evenly(corpus, SAMPLE_BYTES)
    cut = pl.col("text").str.head(SAMPLE_BYTES).str.extract_all(part).explode().drop_nulls()
    cut = cut.str.strip_chars() if part == _SENTENCE else cut
    parts = {code: chosen.texts(code).to_frame().select(cut)["text"] for code in chosen.languages}
    return _filled(sample_evenly(corpus_of(parts, corpus.name), SAMPLE_BYTES))


def _filled(corpus: Corpus) -> Corpus:
    texts = {code: corpus.texts(code) for code in corpus.languages}
    return corpus_of({code: kept for code, kept in texts.items() if len(kept)}, corpus.name)
