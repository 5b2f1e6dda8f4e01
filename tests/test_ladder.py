"""The ladder of proxy models: its step, its pairing, its budgets, and what runs cost."""

import copy
import math
import os

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import MICRO, RUNG, byte_tokenizer

import mutant_nb as mn
from mutant_nb.lm import experiments, fit, ladder, serving, windows
from mutant_nb.lm.ladder import Muon, orthogonalized
from mutant_nb.lm.model import new_model
from mutant_nb.lm.presets import PROXIES, choose_preset

pytestmark = pytest.mark.slow

TEXT = {"en": [f"The number {n} comes after {n - 1}." for n in range(900)]}
TEST = {"en": ["The number 1900 comes after 1899.", "The end."]}
PRESET = choose_preset(RUNG | {"layers": 2}, PROXIES)


@pytest.mark.parametrize(("halved", "tolerance"), [(False, 1e-5), (True, 0.05)])
@pytest.mark.parametrize("windows_at_once", [2, 3])
def test_the_gradient_by_hand_is_autograd_s(monkeypatch, halved, tolerance, windows_at_once):
    monkeypatch.setattr(ladder, "_ACTIVATIONS", windows_at_once * 15 * PRESET.layers * PRESET.width)
    monkeypatch.setattr(ladder, "has_bfloat16", lambda device: halved)
    monkeypatch.setitem(ladder._LOGITS, "cpu", 4000)  # several parts
    network, draws = new_model(byte_tokenizer(), PRESET, 0).network, torch.Generator()
    for weight in network.parameters():
        weight.data.normal_(std=0.2, generator=draws)
    twin, ids = copy.deepcopy(network), torch.randint(256, (2, 3, 15), generator=draws)
    ids[1, 2, 9:] = windows.UNSCORED
    logits = twin(ids[0]).logits.mT
    expected = torch.nn.functional.cross_entropy(logits, ids[1], reduction="none")
    torch.nn.functional.cross_entropy(logits, ids[1]).backward()
    nats = ladder.MuonLearner(network, 0.01, 1).backward(*ids.numpy())
    assert (nats - expected).norm() < tolerance * expected.norm()
    for ours, theirs in zip(network.parameters(), twin.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < tolerance * theirs.grad.norm()


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_steps_as_torch_s_does(shape):
    draws = torch.Generator().manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for _ in range(2))
    optimizers = [
        Muon([ours], 0.1, torch.float32),
        torch.optim.Muon([theirs], 0.1, weight_decay=0, momentum=0.9),
    ]
    for gradient in torch.randn(3, *shape, generator=draws):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()  # torch's is in bfloat16
    values = torch.linalg.svdvals(orthogonalized(gradient[None], torch.float32))
    assert values.min() > 0.6 and values.max() < 1.3


def test_one_seed_gives_the_same_layers_whatever_the_vocabulary(trained):
    sources = byte_tokenizer(), trained["mutant"]
    one, two = (new_model(t, PRESET, 3).network.model.layers.state_dict() for t in sources)
    other = new_model(sources[0], PRESET, 4).network.model.layers.state_dict()
    assert all(one[name].equal(two[name]) for name in one)
    assert not one["0.mlp.fc1.weight"].equal(other["0.mlp.fc1.weight"])
    assert not one["0.mlp.fc2.weight"].any()


def test_making_a_model_leaves_every_seed_alone(monkeypatch):
    before, seeded = torch.get_rng_state(), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    for preset in (PRESET, choose_preset(MICRO, PROXIES)):
        new_model(byte_tokenizer(), preset, 5)
    assert torch.get_rng_state().equal(before) and not seeded


@given(st.lists(st.sampled_from(["a" * 350, "क", " ", "\n", "b" * 700]), min_size=1, max_size=9))
def test_passages_hold_all_the_text_once(parts):
    text = "x" + "".join(parts) + "y"
    found = windows.passages(mn.read_corpus({"code": [text]}), seed=0)
    in_order = found.gather(np.argsort(np.random.default_rng(0).permutation(len(found))))
    assert "".join(in_order) == text and max(map(len, found)) <= 600


def test_paired_runs_end_on_the_same_text_and_spend_the_same(trained, tmp_path, monkeypatch):
    read = []

    def spy(model, ids, *rest):
        read.append(model.tokenizer.decode(ids[ids != model.boundary].tolist()))
        return fit.fit(model, ids, *rest)

    monkeypatch.setattr(experiments, "fit", spy)
    pair = [byte_tokenizer(), trained["bpe_frequency"]]
    on_text = mn.lm.proxy_lm(pair, TEXT, TEST, RUNG, seeds=2, folder=tmp_path)
    assert read[0][-3000:] == read[1][-3000:] != read[2][-3000:]
    on_flops = mn.lm.proxy_lm(pair, TEXT, TEST, RUNG, seeds=1, equal="flops", folder=tmp_path)
    assert len(read) == 5 and read[4][-500:] == read[0][-500:]  # the first one's run is reused
    spent, steps = on_flops.filter(metric="train_flops")["value", "step"]
    each = [8 * 16 * 6 * (12 * 16 * 16 + 16 * tokenizer.vocab_size) for tokenizer in pair]
    assert spent.to_list() == (steps * np.array(each)).to_list()
    assert abs(spent[1] - spent[0]) <= each[1] / 2
    assert mn.over_seeds(pl.concat([on_text, on_flops]), pair[0].name)["dataset"].n_unique() == 2

    mn.lm.proxy_lm(pair[::-1], TEXT, TEST, RUNG, seeds=1, equal="flops", folder=tmp_path)
    lines = read[-1].split("The ")[1:]
    assert len(read[-1]) > 1.5 * len(read[0]) and len(set(lines)) == len(lines)  # more, and new
    with pytest.raises(mn.InputError, match="needs one of the presets cpu-1"):
        mn.lm.proxy_lm(pair, TEXT, TEST, "tiny", equal="flops")


def test_too_little_text_for_equal_flops_is_named(trained, tmp_path):
    pair, text = [trained["bpe_frequency"], byte_tokenizer()], {"en": TEXT["en"][:150]}
    with pytest.warns(mn.Notice, match="some of it repeats"):
        mn.lm.proxy_lm(pair, text, TEST, RUNG, seeds=1, equal="flops", folder=tmp_path)


def test_extra_text_is_drawn_once_for_all_the_seeds(tmp_path, monkeypatch):
    sizes, draw = [], experiments.sample_evenly
    monkeypatch.setattr(experiments, "sample_evenly", lambda c, n: sizes.append(n) or draw(c, n))
    pair, preset = [byte_tokenizer(), byte_tokenizer("b", ("h", "e"))], RUNG | {"megabytes": 0.001}
    mn.lm.proxy_lm(pair, TEXT, TEST, preset, seeds=3, equal="flops", folder=tmp_path)
    assert len(sizes) == 2  # the preset's own text, and the second tokenizer's extra


def test_a_model_starts_uniform_and_learns(tmp_path):
    mn.lm.proxy_lm(byte_tokenizer(), TEXT, TEST, RUNG | {"layers": 2}, seeds=1, folder=tmp_path)
    [history] = (torch.load(path)["history"] for path in tmp_path.glob("*.pt"))
    assert history[0] == pytest.approx(math.log2(320), rel=0.01) and history[-1] < 1.5


def test_without_a_compiler_the_layers_run_as_they_are(monkeypatch):
    def refuse(function, **_):
        return lambda *_: os.execv("/no/such/compiler", ["c++"])

    monkeypatch.setattr(torch, "compile", refuse)
    assert ladder._compiled_layer.__wrapped__(torch.device("cpu")) is ladder._run_layer


def test_only_a_cache_loses_its_oldest_checkpoints(tmp_path, monkeypatch):
    def save(path):
        checkpoint = fit.Checkpoint(path, network)
        checkpoint.history.append(1.0)
        checkpoint.save(None)

    network = torch.nn.Linear(100, 100)
    monkeypatch.setattr(fit, "MAX_CACHED_BYTES", 100_000)  # two of them
    for folder, left in {tmp_path / "mine": "abcd", tmp_path / ".cache" / "models": "acd"}.items():
        folder.mkdir(parents=True)
        (folder / "notes.pt").write_bytes(bytes(200_000))
        for age, name in enumerate("abc"):
            save(path := folder / f"{name * 5}.pt")
            os.utime(path, (age, age))
        assert fit.Checkpoint(folder / "aaaaa.pt", network).is_finished  # which counts as a use
        save(folder / "ddddd.pt")
        assert sorted(path.name[0] for path in folder.iterdir()) == [*left, "n"]


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_serves_in_16_bits_and_never_in_emulated_bfloat16(monkeypatch, native, expected):
    def is_supported(including_emulation=True):
        return native or including_emulation

    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_bf16_supported", is_supported)
        patch.setattr(serving, "device", lambda: torch.device("cuda"))
        assert serving.serving_dtype() == expected
    served, model = set(), new_model(byte_tokenizer(), PRESET, 0)
    model.network.lm_head.register_forward_hook(lambda _, __, logits: served.add(logits.dtype))
    monkeypatch.setattr(serving, "serving_dtype", lambda: expected)
    serving.time_models([model], mn.read_corpus({"en": list("abcde")}), 1, "micro")
    assert served == {expected} and model.network.dtype == torch.float32
