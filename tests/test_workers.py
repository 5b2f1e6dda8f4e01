"""A tokenizer in other processes: forked, or sent as a pickle."""

import io
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import pytest
import sentencepiece
from samples import byte_tokenizer

import mutant_nb as mn

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
TEXT = {"en": ["the cat sat on the mat", "a rat ran to the cat"] * 20}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """One tokenizer of each kind."""
    root, model = tmp_path_factory.mktemp("kinds"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT["en"]), model_writer=model, vocab_size=16, minloglevel=2
    )
    mn.load(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())).save(root / "spm")
    mn.train(TEXT, "bpe_frequency", 265, special_tokens=["<s>"]).save(root / "bpe")
    mn.train(TEXT, "fewest_tokens", 270).save(root / "unigram")
    mn.train(TEXT, "entropy_patches").save(root / "patches")
    return sorted(map(str, root.iterdir()))


def printed(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | environment).split()


IN_A_FORK = """
import multiprocessing, sys, tempfile
import mutant_nb as mn

def in_a_fork(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(120)  # so that a hang fails

def outcome(call):
    try:
        return call()
    except mn.InputError as error:
        return str(error)

def use():
    found = []
    for t in tokenizers:
        t.save(tempfile.mkdtemp(dir=sys.argv[1]))
        for texts in ([], [""], ["the cat", "", "<s>é"] * 50):
            found.append(outcome(lambda: [(s := t.encode_batch(texts)).dtype, s.to_list()]))
            found.append(outcome(lambda: t.sample(texts, seed=3)))
        found.append(outcome(lambda: t.decode(t.encode("the <s>", "all"))))
        found += [t.tokens("the cat"), outcome(lambda: t.vocabulary.rows())]
    return [*found, tokenizers[0].encode_batch(["the cat " * 500] * 800).to_list()]

def evaluate():
    return outcome(lambda: mn.evaluate(tokenizers, {"en": ["the cat"] * 99}).is_empty())

def load_and_use():
    tokenizers[:] = map(mn.load, sys.argv[2:])
    return use()

tokenizers = list(map(mn.load, sys.argv[2:]))
before = in_a_fork(evaluate)
evaluate()
expected = use()
print(before is False or sys.platform != "linux", "'spawn'" in in_a_fork(evaluate))
print(in_a_fork(use) == expected, in_a_fork(load_and_use) == expected)
"""


@pytest.mark.slow
@forks
def test_a_forked_worker_encodes_and_refuses_only_what_would_hang(folders, tmp_path):
    assert printed(IN_A_FORK, tmp_path, *folders, TOKENIZERS_PARALLELISM="true") == ["True"] * 4


@pytest.mark.slow
@forks
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_a_data_loader_gets_the_ids():
    from torch.utils.data import DataLoader

    ours, texts = mn.train(TEXT, "bpe_frequency", 265), ["the cat", "the mat"]
    expected = ours.encode_batch(texts).to_list()
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    [found] = DataLoader(texts, batch_size=2, collate_fn=ours.encode_batch, **options)
    assert found.to_list() == expected


@forks
def test_an_executor_that_forks_is_refused():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(mn.InputError, match=r"forks its workers.*'spawn'"):
        mn.evaluate(byte_tokenizer(), TEXT, executor=pool)


HASHES = """
import hashlib, pickle, sys
import mutant_nb as mn
from datasets.fingerprint import Hasher

def hashes(t):
    return f"{hashlib.sha256(pickle.dumps(t)).hexdigest()}:{Hasher.hash(t.encode_batch)}"

if __name__ == "__main__":
    print(*(hashes(mn.load(folder)) for folder in sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These metrics need a vocabulary")
def test_use_changes_neither_the_pickle_nor_its_hash(folders, tmp_path):
    pytest.importorskip("datasets")
    exec(HASHES, program := {"__name__": "here"})
    loaded, fresh = list(map(mn.load, folders)), mn.train(TEXT, "bpe_frequency", 265)
    before = list(map(program["hashes"], [*loaded, fresh]))
    for n, t in enumerate([*loaded, fresh]):
        mn.evaluate(t, {"en": ["a cat"]}), t.engines, t.id_map, t.save(tmp_path / str(n))
        with suppress(mn.InputError):  # not every kind has each of these
            t.vocabulary, t.decode(t.encode("<s>", "all")), t.encode_batch(["cat " * 999] * 800)
            t.sample("the cat")
        copy = pickle.loads(pickle.dumps(t))
        assert (copy.fingerprint, copy.config, copy.name) == (t.fingerprint, t.config, t.name)
    assert list(map(program["hashes"], [*loaded, fresh])) == before
    assert printed(HASHES, *folders) == before[:-1] and len(set(before)) == 5
