"""Language models from scratch: scoring, training, resuming, and the experiments."""

import math
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import MICRO, RUNG, byte_tokenizer

import mutant_nb as mn
from mutant_nb.lm import fit, serving
from mutant_nb.lm.experiments import equivalent_steps, gpt2_of_size, nearest_to_dummies
from mutant_nb.lm.model import new_model
from mutant_nb.lm.presets import PROXIES, SWAPS, choose_preset
from mutant_nb.lm.score import document_nats
from mutant_nb.lm.windows import UNSCORED, Schedule, batch_at, sliding_windows
from mutant_nb.results import SCHEMA

pytestmark = pytest.mark.slow

TEXT = {"en": ["A short line.", "A much longer line, " * 9], "hi": ["भारत एक देश है। " * 6, "क"]}
SENTENCES = {"en": [f"The number {n} comes after {n - 1}." for n in range(300)]}


def untrained(tokenizer, seed=0):
    return new_model(tokenizer, choose_preset(MICRO, PROXIES), seed)


@pytest.mark.parametrize("name", ["bpe_frequency", "mutant", "unigram_lm", "mutant_plus"])
def test_an_untrained_model_scores_log2_v_a_token_and_each_byte_is_charged_once(trained, name):
    tokenizer, model = trained[name], untrained(trained[name])
    texts = [text for lines in TEXT.values() for text in lines]
    tokens, size = sum(len(tokenizer.encode(t)) for t in texts), len("".join(texts).encode())
    expected = tokens * math.log2(model.network.config.vocab_size) / size

    def overall():
        return mn.lm.bits_per_byte(model, TEXT).filter(language="overall")["value"].item()

    assert overall() == pytest.approx(expected, rel=0.01)
    model.network.lm_head.weight.data.zero_()  # now exactly uniform
    assert overall() == pytest.approx(expected, rel=1e-6)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=4), st.integers(1, 9))
def test_windows_score_each_token_once_with_half_a_context_before_it(lengths, context):
    scored = [[] for _ in lengths]
    windows = sliding_windows(np.array(lengths), context)
    for document, first, size, skipped in zip(*windows, strict=True):
        assert size <= context and (first == 0 or skipped >= context // 2)
        scored[document] += range(first + skipped, first + size)
    assert scored == [list(range(length)) for length in lengths]


def test_no_position_sees_the_future():
    """Token by token, on its prefix alone, gives what whole padded windows give."""
    model = untrained(byte_tokenizer())
    for weight in model.network.parameters():
        weight.data.normal_(generator=torch.Generator().manual_seed(weight.numel()))
    texts, expected = ["abcdefghij" * 3 + "xyz", "hi"], []
    for text in texts:
        ids, total = [model.boundary, *model.tokenizer.encode(text)], 0.0
        for place in range(len(ids) - 1):
            start = max(0, (place // 8 - 1) * 8)
            logits = model.network(torch.tensor([ids[start : place + 1]])).logits[0, -1]
            total -= logits.log_softmax(0)[ids[place + 1]].item()
        expected.append(total)
    assert document_nats(model, pl.Series(texts), 16) == pytest.approx(expected, rel=1e-4)


@given(st.integers(2, 200), st.integers(2, 9), st.integers(1, 4))
def test_one_pass_predicts_each_token_once_from_the_one_before(size, context, batch):
    schedule, seen = Schedule(context, batch, 1e-3, seed=1), []
    for step in range(math.ceil((size - 1) / (context * batch))):
        inputs, targets = batch_at(np.arange(size), schedule, step)
        assert (targets == inputs + 1)[targets != UNSCORED].all()
        seen += targets[targets != UNSCORED].tolist()
    assert sorted(seen) == list(range(1, size))


@pytest.mark.parametrize("preset", [MICRO | {"megabytes": 0.002}, RUNG], ids=["AdamW", "Muon"])
def test_a_resumed_run_equals_an_unbroken_one(preset, tmp_path, monkeypatch):
    def run(folder, test="The end."):
        tokenizer, where = byte_tokenizer(), tmp_path / folder
        return mn.lm.proxy_lm(tokenizer, SENTENCES, {"en": [test]}, preset, seeds=1, folder=where)

    def killed_once(ids, schedule, step):
        asked.append(step)
        if len(asked) == 6:
            raise KeyboardInterrupt
        return batch_at(ids, schedule, step)

    whole, asked, reads, load = run("whole"), [], [], torch.load
    monkeypatch.setattr(fit, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(fit, "batch_at", killed_once)
    monkeypatch.setattr(torch, "load", lambda *a, **k: reads.append(a) or load(*a, **k))
    with pytest.raises(KeyboardInterrupt):
        run("broken")
    assert run("broken").equals(whole) and len(reads) == 1
    assert asked == [*range(6), *range(5, whole["step"][0])]
    first, second = (load(path) for path in tmp_path.glob("*/*.pt"))
    assert first["history"] == second["history"] and first["history"][-1] < first["history"][0] - 1
    assert all(weight.equal(second["weights"][name]) for name, weight in first["weights"].items())
    monkeypatch.setattr(
        "mutant_nb.lm.experiments.id_stream", None
    )  # a finished run encodes nothing
    assert run("broken", "Other text.").equals(run("whole", "Other text."))


def test_runs_are_stored_under_the_names_that_they_always_had(tmp_path):
    """Under other names, the runs that users have finished would be trained again."""
    pair, test = [byte_tokenizer(), byte_tokenizer("other", ("h", "e"))], {"en": ["The end."]}
    mn.lm.proxy_lm(pair, SENTENCES, test, RUNG, seeds=1, equal="flops", folder=tmp_path)
    swap = MICRO | {"steps": 2}
    mn.lm.gpt2_swap(pair[0], SENTENCES, test, swap, reference=pair[0], folder=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".mutant-nb.json",
        "3986ddb9f0e31ff8.parquet",
        "5afaf0e8b659f113.parquet",
        "6e45e32297e33fd0.pt",
        "8d50213237b29e20.pt",
        "cbe9c1c85b9f1d2a.pt",
        "eed5589970d5e66a.parquet",
    ]


def test_sampling_changes_the_training_text_only_and_runs_are_kept(trained, tmp_path):
    def run(name, **options):
        preset = MICRO | {"megabytes": 0.002}
        test = {"en": ["The number 900 comes after 899.", "The end."]}
        return mn.lm.proxy_lm(trained[name], SENTENCES, test, preset, folder=tmp_path, **options)

    plain, dropped = run("bpe_frequency", seeds=2), run("bpe_frequency", seeds=1, dropout=0.5)
    assert plain.schema == SCHEMA and plain.filter(language="overall")["value"].n_unique() == 2
    assert set(dropped["tokenizer"]) == {"bpe_frequency+dropout"}
    assert dropped["step"][0] > plain["step"][0]  # the same bytes in more tokens
    assert run("bpe_frequency", seeds=1, dropout=0.0)["value"].equals(plain.filter(seed=0)["value"])
    assert run("unigram_lm", seeds=1, alpha=0.1)["step"][0] > run("unigram_lm", seeds=1)["step"][0]
    for checkpoint in tmp_path.glob("*.pt"):
        checkpoint.unlink()
    assert run("bpe_frequency", seeds=2).equals(plain) and not list(tmp_path.glob("*.pt"))
    board = mn.leaderboard(plain).row(0, named=True)
    assert board["languages"] == 1
    assert board["macro_bpb"] == pytest.approx(plain.filter(language="eng_Latn")["value"].mean())


def test_short_text_and_seen_text_are_named(tmp_path):
    tokenizer, test = byte_tokenizer(), {"en": ["Other text.", SENTENCES["en"][0]]}
    with pytest.warns(mn.Notice) as caught:
        results = mn.lm.gpt2_swap(
            tokenizer,
            {"en": SENTENCES["en"][:9]},
            test,
            MICRO | {"steps": 6},
            reference=tokenizer,
            folder=tmp_path,
        )
    messages = " ".join(str(notice.message) for notice in caught)
    # Nine lines of 27 bytes, one minus sign and nine boundaries, against 6 × 8 × 16 tokens.
    assert "253 tokens and the run takes 768, so it repeats 3.0 times" in messages
    assert "Left out 1 document " in messages
    assert results.filter(metric="train_bpb")["step"].to_list() == [1, 2, 3, 4, 5, 6]


def test_equivalent_steps_by_hand():
    curve = [100.0 - step for step in range(60)]  # its centred mean is itself, away from the ends
    assert equivalent_steps(curve, 70) == 31
    assert equivalent_steps([*curve[:20], -109.0, *curve[21:]], 81) == 11  # a dip of 189 = 21 × 9
    assert equivalent_steps(curve, 10) is None


def test_a_scaled_gpt2_cuts_wherever_gpt2_does(outside):
    whole, scaled = outside("gpt2"), gpt2_of_size(1000)
    assert scaled.vocab_size == 1000 and scaled.encode(" the") == whole.encode(" the") == [262]
    text = "Tokenizers cut the internationalisation of भारत."
    cuts = [set(np.cumsum(list(map(len, t.tokens(text))))) for t in (whole, scaled)]
    assert cuts[0] < cuts[1]


def test_presets():
    swap = SWAPS["published"]
    assert (swap.steps, swap.batch * swap.context) == (600, 524_288)
    with pytest.raises(mn.InputError, match="Did you mean 'small'"):
        mn.lm.proxy_lm(byte_tokenizer(), TEXT, TEXT, "smal")
    with pytest.raises(mn.InputError, match="Did you mean 'layers'"):
        mn.lm.proxy_lm(byte_tokenizer(), TEXT, TEXT, {"layer": 1})


def test_glitch_tokens(trained, tmp_path):
    embeddings = np.array([[0.0, 9], [5, 1], [-1, 0], [0.1, 0]])
    assert nearest_to_dummies(embeddings, np.array([[1.0, 1], [1, -1]])).tolist() == [3, 1, 0, 2]
    pair, preset = (trained["mutant"], trained["bpe_frequency"]), MICRO | {"megabytes": 0.002}
    results = mn.lm.glitch_tokens(*pair, SENTENCES, preset, seeds=1, folder=tmp_path)
    nearest = []
    for path in tmp_path.glob("*.pt"):
        weights = torch.load(path)["weights"]["transformer.wte.weight"]
        cosines = torch.cosine_similarity(weights[:1498], weights[-16:].mean(0), dim=1)
        nearest.append(int((cosines.topk(400).indices >= 1350).sum()))
    assert sorted(results.filter(n=400)["value"]) == sorted(nearest) and min(nearest) > 0
    with pytest.raises(mn.InputError, match="mutant or super_bpe"):
        mn.lm.glitch_tokens(*reversed(pair), SENTENCES)


def test_inference_arithmetic_under_a_steady_clock(monkeypatch):
    ticks = iter(range(1000))
    monkeypatch.setattr(serving, "time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))
    results = mn.lm.inference(byte_tokenizer(), {"hi": ["क"] * 4 + ["कख"]}, MICRO)
    values = dict(results.filter(language="hin_Deva").select("metric", "value").rows())
    assert values == {"first_token_ms": 1000, "tokens_per_second": 7, "bytes_per_second": 7}


def test_without_the_extra_the_rest_works_and_lm_says_how_to_install_it():
    script = (
        "import sys; sys.modules['torch'] = None; import mutant_nb as mn\n"
        "print(len(mn.read_corpus({'en': ['a']})))\n"
        "try: mn.lm\nexcept mn.InputError as error: print(error)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("1\nThis needs torch") and "'.[lm]'" in output
