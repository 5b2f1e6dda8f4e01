"""What must hold, or be said, before tokenizers are scored on a text."""

from collections.abc import Sequence

from mutant_nb.corpus.corpus import Corpus, Mask, corpus_of, count_documents, origin
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.corpus.overlap import records, seen_in
from mutant_nb.errors import CorpusError, notify, plural
from mutant_nb.runtime.files import digest
from mutant_nb.tokenizer.tokenizer import Tokenizer


def has_premium(corpus: Corpus) -> bool:
    return corpus.parallel and ENGLISH in corpus.languages


def check_aligned(corpus: Corpus) -> None:
    if ENGLISH not in corpus.languages:
        raise CorpusError(
            f"{corpus.name}: premium needs English. Include it in the files and the languages."
        )
    expected = count_documents(corpus, ENGLISH)
    for language in corpus.languages:
        if (found := count_documents(corpus, language)) != expected:
            raise CorpusError(
                f"{origin(corpus, language)} has {plural(found, 'document')} and "
                f"{origin(corpus, ENGLISH)} has {expected:,}, but premium needs them aligned. "
                "Mend the files, or leave premium out of the metrics."
            )


def seen_documents(tokenizers: Sequence[Tokenizer], corpus: Corpus) -> dict[str, dict[str, Mask]]:
    """For each tokenizer and language, the documents that it is known to have been trained on."""
    sharing: dict[str, list[Tokenizer]] = {}
    for tokenizer in tokenizers:
        sharing.setdefault(digest(records(tokenizer.recipe)), []).append(tokenizer)
    seen: dict[str, dict[str, Mask]] = {}
    for group in sharing.values():
        masks, names = seen_in(corpus, records(group[0].recipe)), [t.name for t in group]
        seen |= dict.fromkeys(names, masks)
        if count := sum(int(mask.sum()) for mask in masks.values()):
            notify(
                f"{count:,} of {len(corpus):,} test documents in {corpus.name} also occur in the "
                f"training text of {', '.join(names)}. They flatter the figures, so they decide "
                "no verdict."
            )
    return seen


def seen_words(tokenizers: Sequence[Tokenizer], gold: Gold) -> dict[str, Mask]:
    """For each tokenizer, the words that are known to be in the lexicon that it learned from."""
    words, seen = corpus_of({"words": gold.to_polars()["word"]}, gold.name), {}
    for tokenizer in tokenizers:
        lexicon = tokenizer.recipe.get("lexicon", {}).get("words_hash")
        seen[tokenizer.name] = seen_in(words, [{"corpus_hash": lexicon}] * bool(lexicon))["words"]
        if count := int(seen[tokenizer.name].sum()):
            notify(
                f"{count:,} of {len(gold):,} test words are in the lexicon of {tokenizer.name}, "
                "so they decide no verdict. Train with lexicon.without(test)."
            )
    return seen
