"""Our model class, in lm-evaluation-harness itself."""

import inspect
import json
import runpy
import sys
from functools import partialmethod

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from samples import saved_model

import mutant_nb as mn
from mutant_nb.corpus.gold import read_questions
from mutant_nb.lm.harness import HarnessModel
from mutant_nb.lm.score import likeliest_choices
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend

pytestmark = pytest.mark.slow

WORDS = [" of", " the", " a", " best", " of the", " of a", " the best", "s of", " cat", " cats"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model with sharp, arbitrary opinions, whose tokenizer joins some words."""
    root, merges, tokens = tmp_path_factory.mktemp("harness"), [], list(assemble.BYTE_ORDER)
    tokens = [bytes([byte]) for byte in tokens]
    for word in [w.encode() for w in sorted(WORDS, key=lambda w: " " in w[1:])]:
        cuts = [word.rindex(b" ")] if b" " in word[1:] else range(1, len(word))
        for cut in cuts:
            right = word[cut:] if b" " in word[1:] else word[cut : cut + 1]
            if word[:cut] + right not in tokens:
                tokens.append(word[:cut] + right)
                merges.append((assemble.to_symbols(word[:cut]), assemble.to_symbols(right)))
    library = assemble.byte_bpe(list(map(assemble.to_symbols, tokens)), merges, None, "none")
    ours = mn.Tokenizer(HuggingFaceBackend(library), "joined", {})
    model = mn.lm.replace_tokenizer(saved_model(root / "old", "gpt2", True), ours, init="random")
    for weight in model.network.parameters():
        weight.data.normal_(std=0.5, generator=torch.Generator().manual_seed(weight.numel()))
    model.save(root / "new")
    return root


def scores(model, *pairs):
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    return [score for score, _ in model.loglikelihood(requests, disable_tqdm=True)]


def test_an_answer_that_merges_with_the_question(folder):
    model = mn.lm.load_model(folder / "new")
    ids = {
        token.decode("latin-1"): n for n, token in enumerate(model.tokenizer.vocabulary["bytes"])
    }

    def p(*tokens):
        path = [model.boundary, *(ids[token] for token in tokens)]
        shares = model.network(torch.tensor([path])).logits[0].double().softmax(1)
        return shares[range(len(tokens)), path[1:]].prod().item()

    asked = p("I", " of") + p("I", " of the") + p("I", " of a")
    # "I of the" may also be spelled " of", " the best", which no prefix of its own ids leads to.
    longer = p("I", " of the") + p("I", " of", " the best")
    expected = {
        ("I of", " the"): p("I", " of the") / asked,
        ("I of", " cat"): p("I", " of", " cat") / asked,
        ("I of ", "a cat"): p("I", " of a", " cat") / asked,
        ("I of the", " cat"): p("I", " of the", " cat") / longer,
        (" of", " a"): p(" of a") / (p(" of") + p(" of the") + p(" of a")),
        ("I cat", "s"): p("I", " cats") / (p("I", " cat") + p("I", " cats")),
        ("", " of the"): p(" of the"),
    }
    found = scores(HarnessModel(folder / "new", batch_size=3), *expected)
    assert torch.tensor(found).exp().tolist() == pytest.approx(list(expected.values()), rel=1e-3)
    with pytest.raises(AssertionError):  # the harness's own finds the answer to be empty
        scores(HFLM(str(folder / "new"), device="cpu"), ("I of", " the"))


def test_without_multi_word_tokens_the_scores_are_the_harness_s(folder):
    pairs = [("The cat", " sat"), ("Two words ", "more"), ("", "Alone"), ("x" * 2000, " long")]
    expected = scores(HFLM(str(folder / "old"), device="cpu"), *pairs)
    assert scores(HarnessModel(folder / "old"), *pairs) == pytest.approx(expected, rel=1e-5)


def test_the_command_runs_a_local_task_and_picks_what_multiple_choice_does(folder, monkeypatch):
    choices = ["the", "a", "cat", "best", "the best"]
    rows = [
        {"question": f"{start} {end}", "choices": choices, "answer": n % 5, "language": "en"}
        for n, start in enumerate(["I", "We", "One", "Some cats", "x y"])
        for end in ("of", "of the", "the", "cat")
    ]
    (data := folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {"task": "local", "dataset_path": "json", "dataset_kwargs": {"data_files": str(data)}}
    task |= {"test_split": "train", "output_type": "multiple_choice", "doc_to_text": "question"}
    task |= {"doc_to_choice": "choices", "doc_to_target": "answer"}
    task |= {"metric_list": [{"metric": "acc"}]}
    task["dataset_kwargs"]["cache_dir"] = str(folder / "cache")
    (folder / "local.yaml").write_text(json.dumps(task))
    command = f"--model mutant-nb --model_args pretrained={folder / 'new'} --device cpu"
    command += f" --tasks {folder / 'local.yaml'} --output_path {folder / 'out'} --log_samples"
    # The harness would first index its thousands of public tasks.
    manager = pytest.importorskip("lm_eval.tasks").TaskManager
    monkeypatch.setattr(
        manager, "__init__", partialmethod(manager.__init__, include_defaults=False)
    )
    monkeypatch.setattr(sys, "argv", ["harness", *command.split()])
    runpy.run_path(inspect.getfile(HarnessModel), run_name="__main__")
    [samples] = (folder / "out").rglob("samples_local*.jsonl")
    answered = [json.loads(line)["filtered_resps"] for line in samples.read_text().splitlines()]
    picked = [max(range(5), key=lambda n: float(row[n][0])) for row in answered]
    table = read_questions(data)[1]
    expected = likeliest_choices(mn.lm.load_model(folder / "new"), table, " ")["likeliest"]
    assert picked == expected.to_list() and len(set(picked)) > 1
