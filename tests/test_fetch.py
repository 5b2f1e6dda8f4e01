"""`fetch`, against a server on loopback. No test here knows a real host."""

import hashlib
import json
import lzma
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import tomli_w

import mutant_nb as mn
from mutant_nb.corpus import download, sources
from mutant_nb.corpus.datasets import data_folder, open_data
from mutant_nb.corpus.fetch import fetch
from mutant_nb.corpus.languages import language_code, scheduled_and_english
from mutant_nb.corpus.read import ReadOptions

FILES = {
    "/flores/eng_Latn.devtest": b"A boat.\nThe river is wide.\n",
    "/flores/hin_Deva.devtest": "एक नाव।\nनदी चौड़ी है।\n".encode(),
    "/flores/zho_Hant.devtest": "一條船。\n河很寬。\n".encode(),
    "/morph/eng.gold": b"boats\tboat @@s\t100\nrowed\trow @@ed\t100\n",
    "/morph/rus.gold": "лодки\tлодк @@и\t100\n".encode(),
}
HINDI, RUSSIAN = "/flores/hin_Deva.devtest", "/morph/rus.gold"
ARTICLES = 950
ARTICLE_BYTES = 100


def article(edition, number):
    return f"{edition} article {number}".ljust(ARTICLE_BYTES, ".")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, asked = urlsplit(self.path), self.headers.get("Range")
        self.server.seen.append((self.path, asked))
        faults = self.server.faults.get(url.path)
        fault = faults.pop(0) if faults else None
        body = self.rows(parse_qs(url.query)) if url.path == "/rows" else FILES[url.path]
        status, headers = 200, {}
        if isinstance(fault, int):
            status, body, headers = fault, b"", {"Retry-After": "7"}
        elif isinstance(fault, bytes):
            body = fault
        elif fault == "page":
            headers = {"Content-Type": "text/html"}
        elif asked and fault != "no ranges":
            start = int(asked[6:-1])
            headers = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
            status, body = (206, body[start:]) if start < len(body) else (416, b"")
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:5] if fault == "cut" else body)

    def rows(self, query):
        offset, length = int(query["offset"][0]), int(query["length"][0])
        rows = [
            {"row": {"id": n, "url": f"u{n}", "title": "t", "text": article(query["config"][0], n)}}
            for n in range(offset, min(offset + length, ARTICLES))
        ]
        return json.dumps({"rows": rows, "num_rows_total": ARTICLES}).encode()

    def log_message(self, *_):
        pass


def write_manifest(path, port):
    def entry(name, folder, files, **more):
        about = {"what": name, "licence": f"{name} licence", "credit": f"{name} makers"}
        return about | {"folder": folder, "url": f"http://127.0.0.1:{port}", "files": files} | more

    def checked(source, target):
        sha256 = hashlib.sha256(FILES[source]).hexdigest()
        return {"from": source, "to": target, "bytes": len(FILES[source]), "sha256": sha256}

    parallel = [checked(f"/flores/{c}.devtest", f"{c}.txt") for c in ("eng_Latn", "hin_Deva")]
    more = {"on_request_from": "/flores/{}.devtest", "on_request_to": "{}.txt"}
    more |= {"on_request": ["zho_Hant"], "always": ["eng_Latn"]}
    morphs = [checked("/morph/eng.gold", "eng.test.tsv"), {"from": RUSSIAN, "to": "rus.test.tsv"}]
    editions = [{"from": f"/rows?config={e}", "to": language_code(e)} for e in ("hi", "en")]
    manifest = {
        "flores200": entry("flores", "parallel/flores200", parallel, **more),
        "sigmorphon2022": entry("sigmorphon", "morph/sigmorphon2022", morphs),
        "wikipedia": entry("wiki", "train", editions, sampled=True),
    }
    path.write_text(tomli_w.dumps(manifest), encoding="utf-8")


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.faults, server.waits, server.out = [], {}, [], tmp_path / "out"
        write_manifest(tmp_path / "sources.toml", server.server_port)
        monkeypatch.setattr(sources, "MANIFEST", tmp_path / "sources.toml")
        monkeypatch.setattr(download, "sleep", server.waits.append)
        monkeypatch.setattr(download, "CHUNK_BYTES", 5)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MUTANT_NB_FETCHED", str(server.out))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def stored(folder):
    files = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(name for name in files if not name.startswith(("credits", ".unfinished")))


def hindi(server):
    return lzma.decompress((server.out / "parallel/flores200/hin_Deva.txt.xz").read_bytes())


def ranges(server, path):
    return [asked for seen, asked in server.seen if seen == path]


def test_everything_opens_as_a_data_folder(server, capsys):
    folder = fetch(megabytes=0.025)
    shown = capsys.readouterr().out
    assert "flores licence" in shown and "wiki makers" in shown and "1 of unknown size" in shown
    assert folder == server.out == data_folder(None)
    data = open_data(None, None, ReadOptions())
    assert data.folder is not None and [test.name for test in data.tests] == ["flores200"]
    assert data.tests[0].parallel and data.tests[0].texts("hi")[0] == "एक नाव।"
    assert data.train.languages == ["eng_Latn", "hin_Deva"]
    morphs = mn.read_morphology(folder / "morph").to_polars()["morphs"].to_list()
    assert morphs == [["boat", "s"], ["row", "ed"], ["лодк", "и"]]
    assert "wiki licence" in (folder / "credits/wikipedia.txt").read_text()
    assert not list(folder.rglob(".*"))

    server.seen.clear()
    fetch(megabytes=0.025)
    assert not server.seen and capsys.readouterr().out.count("already here") == 3


def test_wikipedia_is_sampled_up_to_its_cap(server):
    def sample(megabytes):
        return mn.read_corpus(fetch(["wikipedia"], None, ["hi"], megabytes) / "train").texts("hi")

    texts = sample(0.02505).to_list()
    every = [article("hi", number) for number in range(ARTICLES)]
    assert len(set(texts)) == len(texts) == 250 and set(texts) < set(every)
    assert set(texts) != set(every[:250]) and len(server.seen) <= 5
    assert sorted(sample(1)) == sorted(every)
    assert len(stored(server.out)) == 1
    with pytest.raises(mn.InputError, match="no article fits"):
        sample(0.00005)


def test_wikipedia_goes_on_from_the_pages_it_has(server):
    server.faults["/rows"] = [None, "cut", None, None, b'{"error": "loading"}']
    with pytest.raises(mn.InputError, match="not a page of articles"):
        fetch(["wikipedia"], languages=["hi"])
    assert stored(server.out) == [] and data_folder(None) is None
    server.seen.clear()
    assert len(mn.read_corpus(fetch(["wikipedia"], languages=["hi"]) / "train")) == ARTICLES
    assert len(server.seen) == 8


def test_languages_narrow_or_widen_a_set(server, tmp_path):
    with pytest.warns(mn.Notice, match="No brx_Deva"):
        folder = fetch([], tmp_path / "mine", ["zh-TW", "Russian", "Bodo"])
    assert stored(folder) == [
        "morph/sigmorphon2022/rus.test.tsv.xz",
        "parallel/flores200/cmn_Hant.txt.xz",
        "parallel/flores200/eng_Latn.txt.xz",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sets": ["flores20"]}, "Did you mean 'flores200'"),
        ({"languages": ["hindee"]}, "Did you mean 'hindi'"),
        ({"languages": ["ta"]}, "No tam_Taml in"),
        *[({"megabytes": bad}, "above 0") for bad in (0, float("nan"), float("inf"), "5")],
    ],
)
def test_wrong_settings_stop_before_any_request(server, arguments, message):
    with pytest.raises(mn.InputError, match=message):
        fetch(**arguments)
    assert not server.seen and not server.out.exists()


@pytest.mark.parametrize(
    ("faults", "asked"),
    [
        (["cut", "cut"], [None, "bytes=5-", "bytes=10-"]),
        (["cut", "no ranges"], [None, "bytes=5-"]),
        (["cut", 416], [None, "bytes=5-", None]),
        (["cut"] * 7, [None, *(f"bytes={5 * n}-" for n in range(1, 8))]),
        ([503, 429], [None] * 3),
        ([b"wrong"], [None] * 2),
    ],
)
def test_a_poor_line_gives_the_same_file(server, faults, asked):
    server.faults[HINDI] = list(faults)
    fetch(["flores200"])
    assert hindi(server) == FILES[HINDI] and ranges(server, HINDI) == asked
    if 429 in faults:
        assert server.waits == [7, 7]


def test_an_interrupted_run_leaves_whole_files_and_resumes(server, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    server.faults[HINDI] = ["cut"]
    monkeypatch.setattr(download, "sleep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fetch(["flores200"])
    assert stored(server.out) == ["parallel/flores200/eng_Latn.txt.xz"]
    server.seen.clear()
    fetch(["flores200"])
    assert server.seen == [(HINDI, "bytes=5-")] and hindi(server) == FILES[HINDI]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([b"wrong"] * 2, "checksum"),
        ([b"x" * 1000], "larger than"),
        ([404], "404"),
        ([500] * 6, "500.*6 times"),
    ],
)
def test_one_bad_file_is_not_kept_and_stops_no_other(server, faults, message):
    server.faults[HINDI] = faults
    with pytest.raises(mn.InputError, match=f"(?s)hin_Deva.*{message}.*1 of 4 files"):
        fetch(["flores200", "sigmorphon2022"])
    assert len(stored(server.out)) == 3 and not list(server.out.rglob(".*"))


def test_a_sign_in_page_is_not_stored_where_no_checksum_would_tell(server):
    server.faults[RUSSIAN] = ["page"]
    with pytest.raises(mn.InputError, match="a web page"):
        fetch(languages=["ru"])
    assert stored(server.out) == []


def test_a_stored_file_that_changed_is_fetched_again(server):
    fetch(["flores200"])
    (server.out / "parallel/flores200/hin_Deva.txt.xz").write_bytes(lzma.compress(b"edited"))
    fetch(["flores200"])
    assert hindi(server) == FILES[HINDI]


def test_offline_the_plan_is_shown_and_then_one_clear_error(server, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        write_manifest(sources.MANIFEST, deaf.getsockname()[1])
        with pytest.raises(mn.InputError, match=r"^Cannot reach 127.0.0.1.*\n6 of 6 files"):
            fetch()
    assert "Licence" in capsys.readouterr().out
    assert sum(server.waits) < 5 and stored(server.out) == []


def test_the_order_in_which_a_data_folder_is_chosen(server, tmp_path, monkeypatch):
    assert data_folder(None) is None
    fetch(["flores200"])
    with pytest.warns(mn.Notice, match="no training text yet"):
        assert data_folder(None) is None
    fetch(["wikipedia"], megabytes=0.001)
    assert data_folder(None) == server.out
    monkeypatch.setenv("MUTANT_NB_DATA", str(tmp_path / "set"))
    assert data_folder(None) == tmp_path / "set"
    assert data_folder(tmp_path / "given") == tmp_path / "given"


def test_the_manifest_is_pinned_and_names_each_file_once():
    manifest = sources.read_manifest()
    assert list(manifest) == ["flores200", "sigmorphon2022", "unimorph", "wikipedia"]
    for data_set in manifest.values():
        assert len({file.path for file in data_set.files}) == len(data_set.files)
        for file in data_set.files:
            assert language_code(file.language) == file.language
            assert re.match(r"https://.*(/[0-9a-f]{40}/|=20231101\.)", file.url)
    with_text = {file.language[:3] for file in manifest["wikipedia"].files if file.by_default}
    assert {code[:3] for code in scheduled_and_english()} - with_text == {"brx", "doi"}


def test_the_checksums_are_those_of_the_real_files(shared):
    checked = [f for s in sources.read_manifest().values() for f in s.files if f.sha256]
    assert len(checked) == 39 + 8 + 4
    for file in checked:
        content = lzma.decompress((shared / f"{file.path}.xz").read_bytes())
        assert (len(content), hashlib.sha256(content).hexdigest()) == (file.size, file.sha256)
