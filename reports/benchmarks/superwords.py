"""Why do multi-word tokens make a worse model, and what fixes it? On held-out training text only.

python reports/benchmarks/superwords.py DATA OUT
"""

import math
import sys
from pathlib import Path

import numpy as np
import polars as pl
import torch

import mutant_nb as mn
from mutant_nb.corpus.corpus import corpus_of, sample_evenly
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.lm.experiments import PROXY_EXPERIMENT, Run, budgeted
from mutant_nb.lm.presets import LADDER
from mutant_nb.lm.windows import passages
from mutant_nb.results import save_summary
from mutant_nb.training.recipe import make_recipe
from mutant_nb.training.sweep import trained_once

LANGUAGES = ["eng_Latn", "hin_Deva", "ben_Beng", "tam_Taml", "ory_Orya"]
SIZE, PRESET, SEEDS = 8192, "cpu-1", 2
# The study is of the method by which mutant-indic-plus was trained.
FIRST = {"algorithm": "mutant_plus", "trainer_version": 1, "pretokenizer": "indic", "burst": 0.35}
PLUS = FIRST | {"alphabet": "", "likeliest": True}
VARIANTS = {
    "bpe_frequency": {"algorithm": "bpe_frequency"},
    "stage 1 of mutant": {"algorithm": "bpe_frequency", "vocab_size": round(0.9 * SIZE)},
    "mutant": {"algorithm": "mutant"},
    "mutant_plus": PLUS | {"likeliest": False},
    "likeliest": PLUS,
    **{f"cohesion {least}": PLUS | {"cohesion": least} for least in (0.01, 0.2, 0.5)},
    "no superwords": PLUS | {"superwords": 0},
}


def split(data: str) -> tuple[mn.Corpus, mn.Corpus]:
    """Nine tenths of the documents, and 100 KB a language of passages from the others."""
    corpus = mn.read_corpus(Path(data) / "train", languages=LANGUAGES)
    train, held = hold_out(corpus, LANGUAGES)
    texts = {code: passages(held.select([code]), seed=0) for code in LANGUAGES}
    first = {code: t.filter(t.str.len_bytes().cum_sum() < 100_000) for code, t in texts.items()}
    return train, corpus_of(first, "held-out")


def per_token(model: mn.lm.LanguageModel, texts: list[str]) -> pl.DataFrame:
    """Each token's place and bits, and whether the model's own draw there is `misspelt`: a token
    that the tokenizer would never put after those before it."""
    tokenizer, draws, tables = model.tokenizer, torch.Generator().manual_seed(0), []
    spelled = tokenizer.vocabulary["bytes"].to_list()

    def is_own(ids: list[int]) -> bool | None:
        if max(ids, default=0) >= len(spelled):
            return None
        try:
            return tokenizer.encode(b"".join(spelled[i] for i in ids).decode()) == ids
        except UnicodeDecodeError:
            return None

    for number, text in enumerate(texts):
        ids = tokenizer.encode(text)
        with torch.inference_mode():
            given = torch.tensor([[model.boundary, *ids[:-1]]], device=model.network.device)
            logs = model.network(given).logits[0].log_softmax(1).cpu()
        drawn = torch.multinomial(logs.exp(), 1, generator=draws)[:, 0].tolist()
        own = [is_own([*ids[:at], d]) if is_own(ids[:at]) else None for at, d in enumerate(drawn)]
        columns = {
            "text": [number] * len(ids),
            "id": ids,
            "end": np.cumsum([len(spelled[i]) for i in ids]),
            "bits": -logs[range(len(ids)), ids].double().numpy() / math.log(2),
            "misspelt": ~pl.Series(own, dtype=pl.Boolean),
        }
        tables.append(pl.DataFrame(columns))
    return pl.concat(tables)


def extra_bits(ours: pl.DataFrame, plain: pl.DataFrame, kinds: pl.Series) -> dict[str, float]:
    """Cut the text wherever both tokenizers do. Each span has the last of its tokens' kinds in the
    alphabet. Gives each kind's share of the text's bits, and the bits that it adds."""
    shared = ours.select("text", "end").join(plain, ["text", "end"], "semi").with_row_index("span")

    def spans(tokens: pl.DataFrame) -> pl.DataFrame:
        joined = tokens.join(shared, ["text", "end"], "left", maintain_order="left")
        return joined.with_columns(pl.col("span").backward_fill())

    base = spans(plain).group_by("span").agg(base=pl.col("bits").sum())
    mine = spans(ours).with_columns(kind=kinds.gather(ours["id"]))
    both = mine.group_by("span").agg(pl.col("bits").sum(), pl.col("kind").max()).join(base, "span")
    total, sums = both["base"].sum(), both.group_by("kind").agg(pl.col("bits", "base").sum())
    found = {}
    for kind, bits, base_bits in sums.sort("kind").rows():
        found |= {f"{kind}: share": base_bits / total, f"{kind}: adds": (bits - base_bits) / total}
    return found


def kinds_of(tokenizer: mn.Tokenizer, text: mn.Corpus) -> pl.Series:
    """A superword is rare if the model met it under 30 times."""
    ids = tokenizer.encode_batch(text.to_polars()["text"]).explode().drop_nulls().to_numpy()
    rare = np.bincount(ids, minlength=tokenizer.vocab_size) < 30
    spelled = pl.Series([token.decode(errors="replace") for token in tokenizer.vocabulary["bytes"]])
    superword = np.where(rare, "superword, rare", "superword, common")
    return pl.Series(np.where(spelled.str.contains(r"\S\s+\S"), superword, "subword"))


def main(data: str, out: str) -> None:
    (train, test), folder = split(data), Path(out)
    text, runs = sample_evenly(train, 25_000_000), folder / ".cache" / "models"
    usual = {"vocab_size": SIZE, "normalizer": "nfkc", "min_count": 1}
    made = [trained_once(text, make_recipe(usual | s), name)[0] for name, s in VARIANTS.items()]
    results = mn.lm.proxy_lm(made, train, test, PRESET, seeds=SEEDS, folder=runs)
    mn.save_results(results, folder / "results.parquet")

    documents, read = test.to_polars()["text"], budgeted(train, LADDER[PRESET])
    openings = documents.str.normalize("NFKC").str.extract(r"^((?:\s*\S+){1,12})", 1).drop_nulls()
    rows, plain = [], None
    for tokenizer in made:
        model, _ = Run(PROXY_EXPERIMENT, tokenizer, read, LADDER[PRESET], 0, runs).train()
        tokens = per_token(model, openings.to_list())
        plain = tokens if plain is None else plain
        lost = -math.log2(1 - tokens["misspelt"].mean()) / tokens["bits"].mean()
        row = {"tokens": tokenizer.encode_batch(documents).list.len().sum(), "misspelt": lost}
        kinds = kinds_of(tokenizer, read)
        rows.append({"tokenizer": tokenizer.name} | row | extra_bits(tokens, plain, kinds))
    gaps = mn.over_seeds(results).filter(language="overall")
    summary = pl.DataFrame(rows).join(
        gaps.select("tokenizer", "value", "difference", "standard_error"), "tokenizer"
    )
    save_summary(summary, folder / "summary.csv", digits=4)
    print(summary.write_csv(float_precision=4))


if __name__ == "__main__":
    main(*sys.argv[1:])
