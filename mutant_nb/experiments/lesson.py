"""The first step of every lesson."""

import polars as pl

from mutant_nb.charts.style import draw_offline
from mutant_nb.corpus.corpus import Corpus, sample_evenly
from mutant_nb.corpus.overlap import unseen
from mutant_nb.corpus.read import read_corpus
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES


def open_lesson(*languages: str, kilobytes: int = 150) -> tuple[Corpus, Corpus]:
    """Starter text to train on, as even among these languages as it can be, and text to test on."""
    draw_offline()
    starter = read_corpus(languages=languages).to_polars()
    # Training may cut a longer paragraph, with a notice that would only distract.
    short = starter.filter(pl.col("text").str.len_bytes() <= MAX_PRETOKEN_BYTES)
    train = sample_evenly(read_corpus(short, name="starter"), 1000 * kilobytes)
    test = read_corpus(starter_test_text(), languages, name="UDHR", parallel=False)
    return train, unseen(test, train)
