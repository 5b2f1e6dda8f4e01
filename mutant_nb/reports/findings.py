"""Sentences computed from one set of results."""

from collections.abc import Iterator

import polars as pl

from mutant_nb.corpus.languages import ENGLISH, language_name
from mutant_nb.metrics.scorecard import lead, main_rows, scorecard, without_vocabulary
from mutant_nb.metrics.seeds import over_seeds, rank_agreement
from mutant_nb.results import OVERALL, signed

BASELINE = "bpe_frequency"


def presets(results: pl.DataFrame) -> list[str]:
    return (
        results.select(signed("preset"))
        .to_series()
        .drop_nulls()
        .unique(maintain_order=True)
        .to_list()
    )


def baseline_of(results: pl.DataFrame) -> str:
    return BASELINE if BASELINE in results["tokenizer"] else str(results["tokenizer"][0])


def of_text(results: pl.DataFrame) -> Iterator[str]:
    if best := lead(results, "fertility"):
        rows = main_rows(results, "fertility").drop_nulls("value")
        unfit = pl.col("flagged") | pl.col("tokenizer").is_in(without_vocabulary(results))
        winners = rows.remove(unfit).sort("value").unique("language", keep="first")
        yield (
            f"{best.leader} needs the fewest tokens on {best.dataset}, {best.value:.2f} a word "
            "as a macro average, and is lowest in "
            f"{winners.filter(tokenizer=best.leader).height} of "
            f"{winners.height} languages."
        )
    if best := lead(results, "premium"):
        rows = main_rows(results, "premium").filter(tokenizer=best.leader).drop_nulls("value")
        worst = rows.sort("value").row(-1, named=True)
        yield (
            f"{best.leader} has the lowest macro-average premium. Even so, "
            f"{language_name(worst['language'])} takes {worst['value']:.1f} times "
            "its English tokens."
        )
        english = results.filter(dataset=best.dataset, metric="tokens", language=ENGLISH)
        counts = dict(
            english.remove(pl.col("tokenizer").is_in(without_vocabulary(results)))
            .select("tokenizer", "value")
            .rows()
        )
        if counts and (excess := counts[best.leader] / min(counts.values()) - 1) > 0.1:
            yield f"That flatters it: it takes {excess:.0%} more English tokens than the best here."
    if "morph_f1" in results["metric"] and "bytes_per_token" in results["metric"]:
        card = scorecard(results, ["bytes_per_token", "morph_f1"]).drop_nulls("rank")
        wide = card.pivot("metric", index="tokenizer", values="value").drop_nulls()
        if wide.height > 3 and wide.width == 3:
            rho = wide.select(pl.corr("bytes_per_token", "morph_f1", method="spearman")).item()
            yield (
                f"Over {wide.height} tokenizers, compression and morph F1 have a rank "
                f"correlation of {rho:.2f}."
            )
    if lossy := results.filter("flagged")["tokenizer"].unique(maintain_order=True).to_list():
        yield f"Over 1% of some language's text is lost by: {', '.join(lossy)}."


def of_proxies(results: pl.DataFrame) -> Iterator[str]:
    baseline = baseline_of(results)
    table = over_seeds(results, baseline).filter(language=OVERALL).drop_nulls("difference")
    gap = pl.col("difference")
    for (dataset,), rows in table.group_by("dataset", maintain_order=True):
        groups = {
            f"Better than {baseline}": rows.filter("resolved", gap < 0),
            f"Worse than {baseline}": rows.filter("resolved", gap > 0),
            "Unresolved": rows.filter(~pl.col("resolved")),
        }
        parts = [
            f"{verdict}: "
            + ", ".join(f"{n} ({d:+.3f})" for n, d in part.select("tokenizer", gap).rows())
            for verdict, part in groups.items()
            if part.height
        ]
        yield f"Overall bits per byte on {dataset}. {'. '.join(parts)}."
    sizes = presets(results)
    if len(sizes) > 1 and (rho := rank_agreement(results, *sizes[-2:])[1]) is not None:
        yield f"The rankings of {sizes[-2]} and {sizes[-1]} have a correlation of {rho:.2f}."


def of_swap(results: pl.DataFrame) -> Iterator[str]:
    final = results.filter(metric="bpb", language=OVERALL).sort("value")
    reference = results["baseline"].drop_nulls()[0]
    fair = final.remove("flagged")
    (best, low), *_, (worst, high) = (
        2 * (fair if fair.height else final).select("tokenizer", "value").rows()
    )
    yield (
        f"At equal compute, {reference} ends at "
        f"{final.filter(tokenizer=reference)['value'][0]:.3f} "
        f"bits per byte. The lowest is {best} ({low:.3f}) and the highest {worst} ({high:.3f}), "
        "on one seed."
    )


def of_replacement(results: pl.DataFrame) -> Iterator[str]:
    rows = results.filter(pl.col("language") != OVERALL, metric="bpb")
    for (language,), part in rows.group_by("language", maintain_order=True):
        stages = "; ".join(f"{n} {v:.2f}" for n, v in part.select("tokenizer", "value").rows())
        yield f"Bits per byte in {language_name(language)}: {stages}."


def of_inference(results: pl.DataFrame) -> Iterator[str]:
    pooled = results.filter(language=OVERALL).pivot("metric", index="tokenizer", values="value")
    for row in pooled.rows(named=True):
        yield (
            f"Under {row['tokenizer']}, the first token takes {row['first_token_ms']:.0f} ms; then "
            f"come {row['tokens_per_second']:.0f} tokens, or {row['bytes_per_second']:.0f} "
            "bytes, a second."
        )


BY_KIND = {
    "report": of_text,
    "benchmark": of_text,
    "proxy-lm": of_proxies,
    "swap": of_swap,
    "replacement": of_replacement,
    "inference": of_inference,
}
