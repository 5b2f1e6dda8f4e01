"""From text to a chat with llama-server: shards, pretraining, TRL's fine-tuning, and GGUF.

Usage: python reports/benchmarks/chat.py DATA OUT. The model learns to name a sentence's language,
and to call a tool when it is offered one. It is then asked about sentences of FLORES.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report its use

import datasets
import numpy as np
import requests
import torch
import transformers
import trl

import mutant_nb as mn
from mutant_nb.corpus.languages import language_name

CONTEXT, BATCH = 128, 16
PARAMETERS = {"type": "object", "properties": {"language": {"type": "string"}}}
TOOL = {"name": "file", "description": "File it.", "parameters": PARAMETERS}
BRIEF = [{"role": "developer", "content": "Be brief."}]
TOOLS = [{"type": "function", "function": TOOL}]


def chats(text: mn.Corpus, each: int, with_tool: bool = True) -> Iterator[dict[str, Any]]:
    """Every fourth may offer the tool."""
    for code in text.languages:
        name = language_name(code)
        call = {"type": "function", "function": {"name": "file", "arguments": {"language": name}}}
        for number, line in enumerate(text.texts(code).head(each).str.head(60)):
            offered = with_tool and number % 4 == 3
            reply = {"tool_calls": [call]} if offered else {"content": f"That is {name}."}
            turns = [{"role": "user", "content": line}, {"role": "assistant", **reply}]
            yield {"messages": turns, "tools": json.dumps(TOOLS if offered else [])}


def pretrained(shards: Path, tokenizer: Any, width: int, steps: int) -> Any:
    index = json.loads((shards / "index.json").read_bytes())

    def windows(split: str) -> Any:
        ids = np.concatenate([np.load(shards / shard["tokens"]) for shard in index[split]])
        return torch.tensor(ids.astype(np.int64)).unfold(0, CONTEXT, CONTEXT)

    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=2,
        num_attention_heads=4,
        tie_word_embeddings=True,
        **{f"{r}_token_id": getattr(tokenizer, f"{r}_token_id") for r in ("bos", "eos", "pad")},
    )
    transformers.set_seed(0)
    network, held = transformers.LlamaForCausalLM(config), windows("validation")[: 4 * BATCH]
    optimizer, before = torch.optim.AdamW(network.parameters(), 3e-3), network(held, labels=held)
    for batch in windows("shards").split(BATCH)[:steps]:
        network(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    after = network(held, labels=held)
    print(f"Validation loss: {before.loss.item():.2f} before, {after.loss.item():.2f} after")
    return network


@contextmanager
def serving(model: Path) -> Iterator[Any]:
    """A function that posts to llama-server, which listens on this machine alone."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --offline --log-disable -c 1024 -np 1 -t 1".split()
    session, address = requests.Session(), f"http://127.0.0.1:{port}"
    session.trust_env = False
    with subprocess.Popen(["llama-server", "-m", model, *flags]) as server:
        try:
            while server.poll() is None:
                with suppress(requests.ConnectionError):
                    if session.get(f"{address}/health").ok:
                        break
                time.sleep(0.1)
            yield lambda path, **body: session.post(f"{address}/{path}", json=body).json()
        finally:
            server.kill()


def make_model(
    train: mn.Corpus,
    out: Path,
    size: int,
    width: int,
    steps: tuple[int, int],
    with_tool: bool = True,
) -> None:
    ours = mn.train(train, vocab_size=size, chat_template="chatml")
    ours.save(out / "tokenizer")
    mn.tokenize(ours, train, out / "shards", validation=0.01)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out / "tokenizer")
    settings = trl.SFTConfig(
        out / "checkpoints",
        assistant_only_loss=True,
        max_steps=steps[1],
        learning_rate=3e-3 * 128 / width,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
    )
    examples = datasets.Dataset.from_list(list(chats(train, 2 * steps[1], with_tool)))
    network = pretrained(out / "shards", tokenizer, width, steps[0])
    trainer = trl.SFTTrainer(network, settings, train_dataset=examples, processing_class=tokenizer)
    trainer.train()
    trainer.save_model(out / "model")


def try_model(test: mn.Corpus, out: Path) -> Counter[str]:
    """Of the chats that were tried, how many came out right in each way."""
    model = mn.lm.load_model(out / "model")
    print(model.export(out / "model.gguf", text=test))
    tokenizer = transformers.AutoTokenizer.from_pretrained(out / "model")
    found = Counter[str]()
    with serving(out / "model.gguf") as post:
        for chat in chats(test, 100):
            (asked, right), tools = chat["messages"], json.loads(chat["tools"])
            ids = tokenizer.apply_chat_template(
                [asked], tools, add_generation_prompt=True, return_tensors="pt"
            )
            made = model.network.generate(**ids, max_new_tokens=99, do_sample=False)[0].tolist()
            prompt, reply = ids["input_ids"][0].tolist(), made[ids["input_ids"].shape[1] :]
            request = {"messages": [asked], "tools": tools}
            laid_out = post("apply-template", **request)["prompt"]
            [choice] = post("v1/chat/completions", **request, temperature=0, max_tokens=99)[
                "choices"
            ]
            said = choice["message"]
            free = post(
                "completion", prompt=laid_out, temperature=0, return_tokens=True, n_predict=99
            )
            whole = tokenizer.apply_chat_template([asked, said], tools)["input_ids"]
            expected = tokenizer.apply_chat_template([asked, right], tools)["input_ids"]
            parts = [{"type": "text", "text": text} for text in (asked["content"], "Why?")]
            longer = [*BRIEF, asked, right, {"role": "tool" if tools else "user", "content": parts}]
            history = tokenizer.apply_chat_template(
                longer, tools, add_generation_prompt=True, tokenize=False
            )
            found.update(
                same_history=post("apply-template", messages=longer, tools=tools)["prompt"]
                == history,
                chats=1,
                same_prompt=post("tokenize", content=laid_out)["tokens"] == prompt,
                stopped=choice["finish_reason"] in ("stop", "tool_calls"),
                same_tokens=free["tokens"] == reply,
                # In a chat, the server also holds a call to the tool's grammar.
                same_reply=whole[len(prompt) : -1] == reply,
                tool_calls=len(said.get("tool_calls", ())),
                right=whole == expected,
            )
    return found


if __name__ == "__main__":
    data, languages = Path(sys.argv[1]), ["eng_Latn", "hin_Deva", "tam_Taml"]
    torch.set_flush_denormal(True)  # else a confident model trains many times slower on a CPU
    train, test = (mn.read_corpus(data / part, languages) for part in ("train", "parallel"))
    if not ((out := Path(sys.argv[2])) / "model").exists():
        make_model(train, out, 8192, 128, (400, 200))
    print(dict(try_model(test, out)))
