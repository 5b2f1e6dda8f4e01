"""Pretrained models: BPB and multiple choice against `transformers`, and new tokenizers."""

import copy
import math
from dataclasses import replace

import pytest
import torch
import transformers
from samples import saved_model

import mutant_nb as mn
from mutant_nb.corpus.gold import read_questions
from mutant_nb.lm import transfer
from mutant_nb.lm.score import likeliest_choices

pytestmark = pytest.mark.slow

ENGLISH = "The cat sat on the mat."
HINDI = ["भारत एक देश है।", "यह एक वाक्य है।"]


@pytest.fixture(scope="module")
def distilgpt2():
    try:
        return mn.lm.load_model("distilbert/distilgpt2")
    except mn.InputError as error:
        pytest.skip(f"distilgpt2 is not available: {error}")


@pytest.fixture(scope="module")
def theirs(distilgpt2):
    return transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")


def test_bpb_equals_the_loss_of_transformers(distilgpt2, theirs):
    texts = {"en": ["The cat sat on the mat.", "It was the best of times."], "hi": HINDI}
    results = mn.lm.bits_per_byte(distilgpt2, texts)
    for code, lines in {"eng_Latn": texts["en"], "hin_Deva": HINDI}.items():
        nats = 0.0
        for line in lines:
            ids = torch.tensor([[theirs.bos_token_id, *theirs.encode(line)]])
            nats += distilgpt2.network(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
        expected = nats / math.log(2) / len("".join(lines).encode())
        assert results.filter(language=code)["value"].item() == pytest.approx(expected, rel=1e-4)


def test_multiple_choice_picks_what_conditional_likelihood_does(distilgpt2, theirs, tmp_path):
    questions = read_questions(None)[1][6:14]
    expected = []
    for question, choices, *_ in questions.rows():
        start, scores = [theirs.bos_token_id, *theirs.encode(question)], []
        for choice in choices:
            ending = theirs.encode(f" {choice}")
            with torch.no_grad():
                logits = distilgpt2.network(torch.tensor([start + ending])).logits[0]
            chances = logits[len(start) - 1 : -1].log_softmax(1)
            scores.append(chances[range(len(ending)), ending].sum().item())
        per_byte = [s / len(c.encode()) for s, c in zip(scores, choices, strict=True)]
        expected.append((scores.index(max(scores)), per_byte.index(max(per_byte))))
    assert any(outright != per_byte for outright, per_byte in expected)
    assert likeliest_choices(distilgpt2, questions, " ").drop("number").rows() == expected

    questions[-4:].write_ndjson(tmp_path / "set.jsonl")
    results = mn.lm.multiple_choice(distilgpt2, tmp_path / "set.jsonl").filter(metric="accuracy")
    right = [e[0] == a for e, a in zip(expected[-4:], questions["answer"][-4:], strict=True)]
    assert results["value"].to_list() == [sum(right[:2]) / 2, sum(right[2:]) / 2, sum(right) / 4]


def test_its_own_tokenizer_leaves_the_logits_unchanged(distilgpt2):
    same = mn.lm.replace_tokenizer(distilgpt2, distilgpt2.tokenizer, init="random")
    ids = torch.tensor([[same.boundary, *same.tokenizer.encode(f"Hello, {HINDI[0]}")]])
    assert torch.equal(same.network(ids).logits, distilgpt2.network(ids).logits)


def test_a_new_token_is_the_mean_of_the_old_ones_for_its_bytes(distilgpt2, theirs, trained):
    moved = mn.lm.replace_tokenizer(distilgpt2, trained["mutant"])
    old, new = (m.network.get_input_embeddings().weight for m in (distilgpt2, moved))
    spelled = trained["mutant"].segmenter.token_bytes
    whole = [t.decode() for t in spelled if t.decode(errors="ignore").encode() == t]
    assert sum(len(theirs.encode(text)) > 1 for text in whole) > 500
    for text in whole:
        assert torch.allclose(
            new[spelled.index(text.encode())], old[theirs.encode(text)].mean(0), atol=1e-6
        )
    assert torch.equal(new[moved.boundary], old[theirs.bos_token_id]) and len(old) == 50_257


@pytest.mark.parametrize(
    ("kind", "tied", "name"),
    [("gpt2", True, "mutant"), ("llama", False, "unigram_lm"), ("phi", False, "mutant_plus")],
)
def test_move_train_save_and_generate(kind, tied, name, trained, tmp_path):
    old, tokenizer = saved_model(tmp_path / "old", kind, tied), trained[name]
    moved = mn.lm.replace_tokenizer(old, tokenizer)
    index = max(range(1400), key=lambda i: len(tokenizer.segmenter.token_bytes[i]))
    parts = [
        old.tokenizer.segmenter.token_bytes.index(bytes([b]))
        for b in tokenizer.segmenter.token_bytes[index]
    ]
    heads = (model.network.get_output_embeddings().parameters() for model in (old, moved))
    for before, after in zip(*heads, strict=True):
        assert torch.allclose(after[index], before[parts].mean(0), atol=1e-6)

    text = {"hi": [f"{line} {n}" for n in range(99) for line in HINDI]}
    settings = {"steps": 10, "context": 16, "batch": 4, "learning_rate": 0.02, "folder": tmp_path}
    frozen = mn.lm.continue_pretraining(moved, text, **settings)
    unfrozen = mn.lm.continue_pretraining(moved, text, unfreeze=True, **settings)

    def changed(model):
        pairs = zip(model.network.parameters(), moved.network.parameters(), strict=True)
        return [len(a) for a, b in pairs if not torch.equal(a, b)]

    assert changed(frozen) == [1501] * {"gpt2": 1, "llama": 2, "phi": 3}[kind]
    assert len(changed(unfrozen)) > 8
    before, after = (mn.lm.bits_per_byte(m, {"hi": HINDI})["value"][0] for m in (moved, frozen))
    assert after < before

    frozen.save(tmp_path / "new")
    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "new")
    wrapped = transformers.AutoTokenizer.from_pretrained(tmp_path / "new")
    prompt = wrapped(f"{HINDI[0]} <end> of the", return_tensors="pt")
    expected = [*tokenizer.encode(f"{HINDI[0]} "), 1500, *tokenizer.encode(" of the")]
    assert prompt["input_ids"][0].tolist() == expected
    assert wrapped.eos_token_id == network.generation_config.eos_token_id == 1500
    assert torch.equal(network(**prompt).logits, frozen.network(**prompt).logits)
    written = network.generate(**prompt, min_new_tokens=3, max_new_tokens=3)[0]
    assert len(written) == prompt["input_ids"].shape[1] + 3
    assert wrapped.decode(written).startswith(HINDI[0])


def test_a_folder_that_is_no_model(tmp_path):
    with pytest.raises(mn.InputError, match="cannot be loaded as a causal language model"):
        mn.lm.load_model(tmp_path)


def _rows(model):
    layers = model.network.get_input_embeddings(), model.network.get_output_embeddings()
    return [weight for layer in layers for weight in layer.parameters()]


@pytest.mark.parametrize(("kind", "tied"), [("gpt2", True), ("llama", False), ("phi", False)])
def test_a_model_follows_its_extension(kind, tied, tmp_path):
    old = saved_model(tmp_path / "old", kind, tied)  # 257 tokens, and 7 spare rows
    text = {"hi": [f"{line} {n}" for n in range(99) for line in HINDI]}
    moved = mn.lm.replace_tokenizer(old, mn.extend(old.tokenizer, text, 20))
    assert moved.new_rows == tuple(range(264, 284))
    spelled = moved.tokenizer.vocabulary["bytes"].to_list()
    index = next(n for n in moved.new_rows if len(spelled[n]) == 3)
    a, b, c = (spelled.index(bytes([byte])) for byte in spelled[index])
    for place, (before, after) in enumerate(zip(_rows(old), _rows(moved), strict=True)):
        assert torch.equal(after[:264], before)
        leading = (4 * before[a] + 2 * before[b] + before[c]) / 7
        expected = leading if tied or place else before[[a, b, c]].mean(0)
        assert torch.allclose(after[index], expected, atol=1e-6)

    moved.save(tmp_path / "new")  # the new rows are known after loading
    settings = {"steps": 12, "context": 16, "batch": 4, "learning_rate": 0.03, "folder": tmp_path}
    taught = mn.lm.continue_pretraining(tmp_path / "new", text, new_rows_only=True, **settings)
    pairs = zip(taught.network.parameters(), moved.network.parameters(), strict=True)
    assert all(
        torch.equal(x[:264], y[:264]) if len(x) == 284 else torch.equal(x, y) for x, y in pairs
    )
    assert not any(torch.equal(x, y) for x, y in zip(_rows(taught), _rows(moved), strict=True))
    before, after = (mn.lm.bits_per_byte(m, {"hi": HINDI})["value"][0] for m in (moved, taught))
    assert after < before
    resumed = mn.lm.continue_pretraining(moved, text, new_rows_only=True, **settings)
    assert torch.equal(_rows(resumed)[0], _rows(taught)[0])


def test_the_stand_in_has_the_gradients_of_the_whole_model(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "has_bfloat16", lambda device: False)
    network, ids = saved_model(tmp_path, "gpt2", True).network, torch.tensor([[5, 9, 7, 9, 200]])
    with transfer.training_only_rows(network, [9, 200]) as stand_in:
        stand_in(ids, labels=ids).loss.backward()
    network(ids, labels=ids).loss.backward()
    own, *_ = (weight for weight in stand_in.parameters() if weight.requires_grad)
    whole = network.get_input_embeddings().weight
    assert torch.allclose(own.grad / whole.std(), whole.grad[[9, 200]], atol=1e-5)


def test_replay_takes_its_share_of_the_tokens(tmp_path, monkeypatch):
    seen, old = [], saved_model(tmp_path, "gpt2", True)
    monkeypatch.setattr(transfer, "fit", lambda model, ids, *_: seen.extend(ids))
    again = {"replay": {"en": ["b" * 999]}, "replay_share": 0.25, "folder": tmp_path}
    mn.lm.continue_pretraining(old, {"fr": ["a" * 299]}, 2, context=16, **again)
    assert [seen.count(*old.tokenizer.encode(letter)) for letter in "ab"] == [299, 99]
    with pytest.raises(mn.InputError, match="has no new rows"):
        mn.lm.continue_pretraining(old, {"hi": HINDI}, new_rows_only=True)
    with pytest.raises(mn.InputError, match="replay_share must be"):
        mn.lm.continue_pretraining(old, {"hi": HINDI}, replay_share=1)


@pytest.fixture(scope="module")
def smaller(distilgpt2):
    return mn.prune(distilgpt2.tokenizer, {"en": [ENGLISH]}, 400)


def test_a_pruned_model_gives_the_same_logits_for_what_stays(distilgpt2, smaller):
    moved = mn.lm.replace_tokenizer(distilgpt2, smaller)
    assert moved.new_rows == () and moved.boundary == 399
    assert torch.equal(_rows(moved)[0], _rows(distilgpt2)[0][list(smaller.id_map)])
    before, after = (
        m.network(torch.tensor([m.tokenizer.encode(ENGLISH)])).logits for m in (distilgpt2, moved)
    )
    assert torch.allclose(after, before[..., list(smaller.id_map)], atol=1e-3)


def test_generation_rules_follow_their_tokens(distilgpt2, smaller):
    [cat], [mat], [dog] = map(distilgpt2.tokenizer.encode, (" cat", " mat", " elephant"))
    old = replace(distilgpt2, network=copy.deepcopy(distilgpt2.network))
    old.network.generation_config.update(
        suppress_tokens=[cat, dog],
        begin_suppress_tokens=[dog],
        bad_words_ids=[[cat, mat], [cat, dog]],
        sequence_bias=[[[mat], -2]],
        forced_eos_token_id=mat,
    )
    with pytest.warns(mn.Notice, match="tokens that are gone"):
        rules = mn.lm.replace_tokenizer(old, smaller).network.generation_config
    [cat], [mat] = map(smaller.encode, (" cat", " mat"))
    assert (rules.suppress_tokens, rules.begin_suppress_tokens) == ([cat], None)
    assert (rules.bad_words_ids, rules.sequence_bias) == ([[cat, mat]], [[[mat], -2.0]])
    assert rules.forced_eos_token_id == mat


def test_a_second_replacement_says_that_it_freezes_the_first_ones_rows(tmp_path):
    model = saved_model(tmp_path, "gpt2", True)
    model = mn.lm.replace_tokenizer(model, mn.extend(model.tokenizer, {"hi": HINDI}, 5))
    with pytest.warns(mn.Notice, match="5 rows that were new"):
        mn.lm.replace_tokenizer(model, mn.extend(model.tokenizer, {"ta": ["அம்மா"]}, 2))


def test_a_saved_model_knows_the_text_that_it_went_on_to_read(tmp_path):
    model = saved_model(tmp_path / "old", "gpt2", True)
    text = {"fr": [f"la ligne {number} du texte" for number in range(40)]}
    mn.lm.continue_pretraining(model, text, 2, context=16, batch=8).save(tmp_path / "new")
    with pytest.warns(mn.Notice, match="40 of 40 test documents"):
        results = mn.lm.bits_per_byte(tmp_path / "new", text)
    assert mn.leaderboard(results)["note"].item() == "was trained on the text in fra_Latn"
