"""`choose.ipynb` ends in one tokenizer, with its reason and the code that makes it again."""

import polars as pl
import pytest
from notebook_runs import run_here, write_lines
from samples import byte_tokenizer

import mutant_nb as mn

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*tokens asked for")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    starter, files = mn.read_corpus(), {}
    for code in ("hi", "te", "en"):
        lines = starter.texts(code).head(700).to_list()
        files |= {f"train/{code}.txt": lines[20:], f"test/{code}.txt": lines[:20]}
    return write_lines(tmp_path_factory.mktemp("data"), files)


def choose(data, out, **parameters):
    """The notebook's variables, and the text that it showed."""
    shown = []
    usual = {"data": str(data), "out": str(out), "languages": "en,hi", "megabytes": 0.03}
    usual |= {"algorithms": "bpe_frequency,mutant", "rival": "", "width": 8, "layers": 1}
    scope = run_here("choose", lambda *objects: shown.extend(objects), **usual | parameters)
    return scope, " ".join(o.data for o in shown if isinstance(getattr(o, "data", None), str))


def test_the_cheapest_is_saved_and_its_code_makes_it_again(data, tmp_path):
    byte_tokenizer().save(tmp_path / "bytes")
    options = {"sizes": "1200", "worth": 0, "rival": str(tmp_path / "bytes")}
    scope, text = choose(data, tmp_path / "out", **options)

    rows = mn.load_results(tmp_path / "out" / "results.parquet").remove(tokenizer="bytes")
    tokens = rows.group_by("vocab_size", "fingerprint").agg((1 / pl.col("value")).mean())
    flops, size, model = min(((12 * 8 * 8 + 8 * v) * n, v, model) for v, model, n in tokens.rows())
    saved, again = mn.load(tmp_path / "out" / "tokenizer"), {}
    exec(scope["call"], again)
    assert saved.fingerprint == again["tokenizer"].fingerprint == model
    assert f"Choose {saved.recipe['settings']['algorithm']} with {size} tokens." in text
    assert f"{flops / (12 * 8 * 8 + 8 * 256) - 1:.1%} more FLOPs than bytes" in text
    # So narrow a model wants few tokens: the search went down from 1,200, and says where it ended.
    assert size == 600 and "at the end of the search" in text


def test_the_search_goes_up_until_the_text_runs_out_and_repeats_no_row(data, tmp_path):
    options = {"algorithms": "bpe_frequency", "sizes": "512,1024", "width": 4096, "layers": 64}
    scope, text = choose(data, tmp_path, **options, rival=str(tmp_path / "missing"))
    most = mn.train(scope["text"], "bpe_frequency", 100_000).vocab_size
    expected = [size for size in (512, 1024, 2048, 4096) if size < most] + [most]
    assert pl.read_csv(tmp_path / "costs.csv")["vocab_size"].to_list() == expected
    assert "takes the place of the rival" in text and "end of the search" not in text


def test_a_better_model_outweighs_a_few_tokens(data, tmp_path):
    scope, text = choose(data, tmp_path, algorithms="mutant,bpe_frequency", sizes="600")
    costs = dict(scope["finalists"].select("algorithm", "cost").rows())
    charged = costs["mutant"] * 1.0085**12
    assert "Choose bpe_frequency with 600 tokens. Against mutant with 600," in text
    assert f"at equal quality it costs {1 - costs['bpe_frequency'] / charged:.1%} less" in text


def test_gaps_that_are_measured_replace_ours(data, tmp_path):
    tiny = {"preset": "cpu-1", "megabytes": 0.004, "width": 16, "vocab_size": 300}
    scope, text = choose(data, tmp_path, sizes="600", proxy=tiny, seeds=2, documents=5)
    runs = mn.load_results(tmp_path / "verdict.parquet").filter(metric="bpb", language="overall")
    bits = dict(runs.group_by("tokenizer").agg(pl.col("value").mean()).rows())
    assert scope["gaps"]["mutant"][0] == pytest.approx(bits["mutant"] / bits["bpe_frequency"] - 1)
    assert "Training 4 models" in text and "measured on your text" in text
