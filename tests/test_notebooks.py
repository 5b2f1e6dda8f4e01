"""Every notebook, run through papermill on small data."""

import json
import shutil
from statistics import fmean

import polars as pl
import pytest
import tokenizers
from notebook_runs import RELEASE, edited, on_one_kernel, run_here, shown, write_lines
from samples import MICRO, RUNG, byte_tokenizer, saved_model, values
from twins import bigram_bits

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.reports.execute import Job
from mutant_nb.runtime.files import bundled

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, starter = tmp_path_factory.mktemp("data"), mn.read_corpus()
    for code in ("hi", "te", "en"):
        lines = starter.texts(code).head(700).to_list()
        extra = ["<p>नमस्ते</p>", lines[0]] if code == "hi" else []
        for part, text in {"train": lines[20:] + extra, "test": lines[:20]}.items():
            (root / part).mkdir(exist_ok=True)
            (root / part / f"{code}.txt").write_text("\n".join(text), encoding="utf-8")
    return root


def parameters(data, out):
    """For each notebook outside `learn/`. One that is missing here fails every test."""
    shared = {"data": str(data), "languages": "en,hi", "documents": 5, "megabytes": 0.02}
    sizes = [MICRO | {"megabytes": 0.004, "width": width} for width in (16, 32)]
    writing = {
        "recipe": {"data": str(data), "vocab_size": 900, "mix": "temperature"},
        "train": {"data": str(data), "vocab_size": 500, "reading": {"languages": ["hi"]}},
        "ablations": {"data": str(data), "vocab_size": 700, "megabytes": 0.03},
        "benchmark": {"algorithms": "morpheme_bpe, entropy_patches", "vocab_size": 600}
        | {"pretokenizer": "whitespace", "megabytes": 0.2},
        "predictability": {"data": str(data), "tokenizers": "bpe_frequency,mutant"}
        | {"vocab_size": 600},
        "proxy_lm": shared
        | {"tokenizers": "mutant,bpe_frequency+dropout", "presets": sizes, "seeds": 2}
        | {"vocab_size": 500},
        "ladder": shared
        | {"tokenizers": "", "presets": [RUNG, RUNG | {"width": 32}], "seeds": 2}
        | {"variants": {"short": {"algorithm": "bpe_frequency", "vocab_size": 260}}},
        "swap": shared
        | {"preset": MICRO | {"steps": 25, "vocab_size": 300}, "algorithm": "length_penalized"}
        | {"others": "", "reference": str(out / "bytes")},
        "replacement": shared
        | {"model": str(out / "old"), "vocab_size": 400, "steps": 3, "unfrozen_steps": 2}
        | {"served": [str(out / "bytes")], "served_preset": MICRO, "served_languages": "hi"},
        "extend": {"data": str(data), "model": str(out / "old"), "language": "hi", "add": 40}
        | {"sizes": "20,80", "steps": 3, "documents": 5, "passages": 1},
        "speed": {"data": str(data), "jobs": "two_stages,evaluation", "vocab_size": 500}
        | {"tokenizer": str(out / "bytes"), "gigabytes": 0.001, "large_vocab_size": 600}
        | {"limits": "2", "repeats": 1},
    }
    return {
        **{
            name: given | {"out": str(out / name.replace("_", "-"))}
            for name, given in writing.items()
        },
        "corpus": {"data": str(data)},
        "playground": {"corpus": str(data / "test"), "rivals": []},
        # The page of experiments comes last, so that it finds what the others wrote.
        **{name: {"folder": str(out)} for name in ("language", "tokenizer", "experiments")},
    }


@pytest.fixture(scope="module")
def outcomes(data, tmp_path_factory):
    out = shutil.copytree(RELEASE / "report", tmp_path_factory.mktemp("runs") / "report")
    byte_tokenizer().save(out / "bytes")
    saved_model(out / "old", "gpt2", tied=True)
    given = parameters(data, out)
    tested_elsewhere = ("bound", "choose", "languages", "overview", "paper_table")
    paths = (p for p in bundled("notebooks").glob("*.ipynb") if p.stem not in tested_elsewhere)
    jobs = [
        Job(path, given[path.stem]) for path in sorted(paths, key=lambda p: [*given].index(p.stem))
    ]
    found = on_one_kernel(jobs, out)
    assert {name: o.failure for name, o in found.items() if o.failure} == {}
    return out, {name: json.dumps(shown(o), ensure_ascii=False) for name, o in found.items()}


@pytest.fixture
def ran(outcomes):
    return outcomes[0]


@pytest.fixture
def outputs(outcomes):
    return outcomes[1]


def test_corpus(data, outputs):
    assert "&lt;p&gt;नमस्ते&lt;/p&gt;" in outputs["corpus"] and "<p>नमस्ते" not in outputs["corpus"]
    found = run_here("corpus", data=data)
    assert found["overlap"].filter(pl.col("trained_on") > 0).rows() == [("test", "hin_Deva", 20, 1)]
    assert found["scripts"].filter(language="tel_Telu")["script"][0] == "Telugu"


def test_recipe_saves_what_its_file_reproduces(data, ran, tmp_path):
    recipe = ran / "recipe" / "recipe.toml"
    assert main(["train", str(data), "--recipe", str(recipe), "--out", str(tmp_path)]) == 0
    for path in tmp_path.glob("[!.]*"):
        assert path.read_bytes() == (ran / "recipe" / path.name).read_bytes()


def test_ablations(data, ran, outputs):
    def fertility(name):
        """By the library and `str.split`, with no code of ours."""
        path = ran / "ablations" / "trained" / name / "tokenizer.json"
        encode = tokenizers.Tokenizer.from_file(str(path)).encode
        texts = [p.read_text(encoding="utf-8").split("\n") for p in (data / "test").iterdir()]
        return fmean(
            sum(len(encode(line)) for line in lines) / sum(len(line.split()) for line in lines)
            for lines in texts
        )

    summary = pl.read_csv(ran / "ablations" / "summary.csv")
    assert summary["ablation"].n_unique() == 8 and "3.890" in outputs["ablations"]
    for row in summary.filter(pl.col("variant").is_in(["regex-gpt2", "transition-60"])).rows(
        named=True
    ):
        expected = fertility(row["variant"]) - fertility(row["reference"])
        assert row["difference"] == pytest.approx(expected, abs=1e-4)
        assert 0 < row["p_value"] <= 1
    bounded = summary.drop_nulls("low")
    assert (
        bounded.height
        and bounded.select(pl.col("difference").is_between("low", "high").all()).item()
    )
    assert summary.filter(variant="vocabulary-x1.25")["vocab_size"].item() == 875


def test_predictability(data, ran, outputs):
    train, test = (mn.read_corpus(data / part) for part in ("train", "test"))
    plain, seen = mn.train(train, "bpe_frequency", 600), set(train.to_polars()["text"])
    lines = [line for line in test.texts("te") if line not in seen]
    bits = bigram_bits(map(plain.encode, train.to_polars()["text"]), map(plain.encode, lines), 600)
    results = mn.load_results(ran / "predictability" / "results.parquet")
    found = values(results, tokenizer="bpe_frequency", language="tel_Telu")["bigram_bpb"]
    assert found == pytest.approx(bits / len("".join(lines).encode()))
    assert "tokens than bpe_frequency" in outputs["predictability"]


def test_benchmark(ran, outputs):
    assert "model-labelled" in outputs["benchmark"]
    assert outputs["benchmark"].count("vnd.vegalite") == 3
    results = mn.load_results(ran / "benchmark" / "results.parquet")
    assert {"bytes_per_token", "morph_f1", "identifier_f1"} <= set(results["metric"])
    assert set(results["tokenizer"]) == {"morpheme_bpe", "entropy_patches"}
    stored = mn.load(ran / "benchmark" / "trained" / "morpheme_bpe").recipe
    assert (stored["settings"]["pretokenizer"], stored["vocab_size_reached"]) == ("whitespace", 600)
    assert "model-labelled" in stored["lexicon"]["name"]


@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
def test_a_benchmark_of_a_users_score_and_its_premiums(tmp_path):
    files = {"train/en.txt": ["ab ab ab"], "train/fr.txt": ["cd cd"], "parallel/set/en.txt": ["ab"]}
    files |= {"parallel/set/fr.txt": ["cdcd"], "parallel/set/de.txt": ["xyz"]}
    data, out = write_lines(tmp_path / "data", files), tmp_path / "out"
    own = 'def mine(pair):\n    return pair.count\n\nvariants = {"mine": {"algorithm": mine}}'
    given = {"algorithms": "bpe_frequency", "vocab_size": 258, "pretokenizer": "whitespace"}
    mine = edited("benchmark", tmp_path, ("variants = {}", own)) / "benchmark.ipynb"
    found = run_here(mine, data=data, out=out, **given)
    premiums, bytes_per_token = found["premiums"].rows(), found["summary"]["bytes_per_token"]
    assert premiums == [("set", name, 2, 3, 1) for name in ("mine", "bpe_frequency")]
    assert bytes_per_token.to_list() == [2, 2]
    assert pl.read_csv(out / "costs.csv")["peak_megabytes"][1] > 20


def test_a_benchmark_checks_its_algorithms_before_it_reads_the_text():
    with pytest.raises(mn.InputError, match="Did you mean 'super_bpe'"):
        run_here("benchmark", algorithms="bpe_frequency super-bpee", data="missing")


def test_proxy_lm(ran):
    results = mn.load_results(ran / "proxy-lm" / "results.parquet")
    table = mn.over_seeds(results).filter(language="overall")
    assert table.height == 3 * 2 and set(table["seeds"]) == {2}
    assert set(results.filter(metric="glitch_tokens")["tokenizer"]) == {"mutant", "bpe_frequency"}


def test_ladder(ran, outputs):
    results = mn.load_results(ran / "ladder" / "results.parquet")
    assert results["preset"].n_unique() == 2 and results["paired"].all()
    assert results["flops_of"].is_not_null().equals(results["dataset"].str.contains("equal FLOPs"))
    spent = results.filter(metric="train_flops", seed=0).partition_by("dataset")
    assert len(spent) == 4 and all(rows["step"][0] < rows["step"][1] for rows in spent)
    for rows in spent[1::2]:  # at equal FLOPs, to the nearest step
        assert rows["value"][0] == pytest.approx(rows["value"][1], rel=0.5 / rows["step"][1])
    bits = results.filter(metric="bpb", language="overall", dataset=pl.last("dataset"))
    means = bits.group_by("tokenizer").agg(pl.mean("value")).sort("tokenizer")["value"]
    assert f"short {means[1] / means[0] - 1:+.2%}" in outputs["ladder"]
    assert f"</strong> {means.min():.3f}" in outputs["experiments"]


def test_swap(ran):
    final = mn.load_results(ran / "swap" / "results.parquet").filter(
        metric="bpb", language="overall"
    )
    assert final["value"].n_unique() == final.height == 1 + 3 + 1 + 2


def test_replacement(ran):
    stages = mn.load_results(ran / "replacement" / "results.parquet").filter(
        metric="bpb", language="hin_Deva"
    )
    assert stages["step"].to_list() == [None, None, 3, None, 3, 5]
    assert mn.lm.load_model(ran / "replacement" / "model").tokenizer.vocab_size == 401


def test_extend(ran, outputs):
    curve = pl.read_csv(ran / "extend" / "curve.csv")
    assert curve["added"].to_list() == [20, 40, 80] and curve["saved"].is_sorted()
    tokens = mn.load_results(ran / "extend" / "results.parquet").filter(metric="tokens")
    english, hindi = (tokens.filter(language=code)["value"] for code in ("eng_Latn", "hin_Deva"))
    assert english[0] == english[1] and hindi[1] < hindi[0] / 2
    assert mn.lm.load_model(ran / "extend" / "model").new_rows == tuple(range(264, 304))
    assert f"Hindi: tokens {hindi[1] / hindi[0] - 1:+.1%}" in outputs["extend"]


def test_speed(ran):
    race = pl.read_csv(ran / "speed" / "race.csv")
    assert race.filter(job="two_stages")["tokens"].to_list() == [500] * 3
    counted = race.filter(job="evaluation")
    assert counted["tokens"].n_unique() == 1  # and each is one byte
    assert counted["tokens"][0] == pytest.approx(counted["megabytes"][0] * 1e6, abs=100)
    assert pl.read_csv(ran / "speed" / "sampling.csv")["difference"].item() == 0


def test_the_dashboard_shows_these_runs(ran, outputs):
    kinds = [run.kind for run in mn.reports.load_report(ran).runs]
    assert kinds == "report benchmark proxy-lm ladder swap replacement inference".split()
    assert (
        "not run" not in outputs["experiments"].lower()
        and "has no vocabulary" in outputs["experiments"]
    )
    bits = mn.load_results(ran / "proxy-lm" / "results.parquet")
    bits = bits.filter(metric="bpb", language="overall", tokenizer="mutant")
    assert (
        f">{bits['value'][:2].mean():.3f}<" in outputs["experiments"]
    )  # two seeds of the first size
