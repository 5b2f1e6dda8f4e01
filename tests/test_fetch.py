"""`fetch`, against a server on loopback. No test here knows a real host."""

import hashlib
import io
import json
import lzma
import re
import socket
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tomli_w
from huggingface_hub import HfFileSystem, close_session, constants
from kills import assert_old_or_new, needs_exchange, visible
from xopen import xopen

import mutant_nb as mn
from mutant_nb.corpus import fetch as download
from mutant_nb.corpus.datasets import data_folder, open_data
from mutant_nb.corpus.fetch import fetch
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.languages import language_code, scheduled_and_english
from mutant_nb.runtime.outputs import MANIFEST

pytestmark = pytest.mark.filterwarnings("ignore:.*its text is in Latin script")

FILES = {
    "/flores/eng_Latn.devtest": b"A boat.\nThe river is wide.\n",
    "/flores/hin_Deva.devtest": "एक नाव।\nनदी चौड़ी है।\n".encode(),
    "/flores/zho_Hant.devtest": "一條船。\n河很寬。\n".encode(),
    "/morph/eng.gold": b"boats\tboat @@s\t100\nrowed\trow @@ed\t100\n",
    "/morph/rus.gold": "лодки\tлодк @@и\t100\n".encode(),
}
HINDI, RUSSIAN = "/flores/hin_Deva.devtest", "/morph/rus.gold"
SHARDS, SHARD_ROWS, GROUP_ROWS = 3, 320, 40
ARTICLES, ARTICLE_BYTES = SHARDS * SHARD_ROWS, 100
COMMIT = "5" * 40
REPOSITORY = "datasets/wikimedia/wikipedia"
SHARD = f"/{REPOSITORY}/resolve/{COMMIT}/20231101.hi/train-00001-of-00003.parquet"


def article(edition, number):
    return f"{edition} article {number} ".ljust(ARTICLE_BYTES, ".")


@cache
def shards(edition):
    """By name. The `id` column is most of each file, so that reading it would show."""
    found = {}
    for shard in range(SHARDS):
        numbers, file = range(shard * SHARD_ROWS, (shard + 1) * SHARD_ROWS), io.BytesIO()
        rows = [
            {"id": f"{n:3000}", "url": f"u{n}", "title": "t", "text": article(edition, n)}
            for n in numbers
        ]
        pq.write_table(pa.Table.from_pylist(rows), file, GROUP_ROWS, compression="none")
        found[f"20231101.{edition}/train-{shard:05}-of-{SHARDS:05}.parquet"] = file.getvalue()
    return found


def content(path):
    """What the hub, or a plain host, has at this path."""
    if path == f"/api/{REPOSITORY}/revision/{COMMIT}":
        return json.dumps({"id": "wikimedia/wikipedia", "sha": COMMIT}).encode()
    if found := re.fullmatch(rf"/api/{REPOSITORY}/tree/{COMMIT}/20231101\.(\w+)", path):
        files = shards(found[1]).items()
        listed = [{"type": "file", "path": name, "size": len(d), "oid": "0"} for name, d in files]
        return json.dumps(listed).encode()
    if found := re.fullmatch(r"/store/(20231101\.(\w+)/.*)", path):
        return shards(found[2])[found[1]]
    return FILES.get(path, b"")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, asked = unquote(urlsplit(self.path).path), self.headers.get("Range")
        self.server.seen.append((path, asked))
        self.server.tokens[path] = self.headers.get("Authorization")
        faults = self.server.faults.get(path)
        fault = faults.pop(0) if faults else None
        body = content(path)
        status, headers = 200, {}
        if isinstance(fault, int):
            status, body, headers = fault, b"", {"Retry-After": "7"}
        elif isinstance(fault, bytes):
            body = fault
        elif fault == "page":
            headers = {"Content-Type": "text/html"}
        elif fault == "limited":
            status, headers = 429, {"RateLimit": '"resolvers";r=0;t=240'}
        elif stored_at := path.partition(f"/resolve/{COMMIT}/")[2]:
            status, headers = 302, {"Location": f"/store/{stored_at}"}
        elif not body:
            status = 404
        elif asked and fault != "no ranges":
            start, last = (int(part or len(body) - 1) for part in asked[6:].split("-"))
            headers = {"Content-Range": f"bytes {start}-{last}/{len(body)}"}
            status, body = (206, body[start : last + 1]) if start < len(body) else (416, b"")
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.server.sent += len(body)
        self.wfile.write(body[: {"cut": 5, "nothing": 0}.get(fault)])

    def log_message(self, *_):
        pass


def point_at(port, monkeypatch):
    """Make this port the hub, and the host of every file in the manifest."""
    hub = f"http://127.0.0.1:{port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub)
    HfFileSystem.clear_instance_cache()

    def entry(name, folder, files, **more):
        about = {"what": name, "licence": f"{name} licence", "credit": f"{name} makers"}
        return about | {"folder": folder, "url": hub, "files": files} | more

    def checked(source, target):
        sha256 = hashlib.sha256(FILES[source]).hexdigest()
        return {"from": source, "to": target, "bytes": len(FILES[source]), "sha256": sha256}

    parallel = [checked(f"/flores/{c}.devtest", f"{c}.txt") for c in ("eng_Latn", "hin_Deva")]
    more = {"on_request_from": "/flores/{}.devtest", "on_request_to": "{}.txt"}
    more |= {"on_request": ["zho_Hant"], "always": ["eng_Latn"]}
    morphs = [checked("/morph/eng.gold", "eng.test.tsv"), {"from": RUSSIAN, "to": "rus.test.tsv"}]
    editions = [{"from": edition, "to": language_code(edition)} for edition in ("hi", "en")]
    wiki = {"url": f"hf://{REPOSITORY}@{COMMIT}/20231101.", "on_request": ["fa"]}
    manifest = {
        "flores200": entry("flores", "parallel/flores200", parallel, **more),
        "sigmorphon2022": entry("sigmorphon", "morph/sigmorphon2022", morphs),
        "wikipedia": entry("wiki", "train", editions, sampled=True, **wiki),
    }
    download.SOURCES.write_text(tomli_w.dumps(manifest), encoding="utf-8")


@pytest.fixture
def server(tmp_path, monkeypatch):
    def loopback_only(host, *rest, look_up=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return look_up(host, *rest, **options)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.faults, server.waits, server.out = [], {}, [], tmp_path / "out"
        server.tokens, server.sent = {}, 0
        monkeypatch.setattr(download, "SOURCES", tmp_path / "sources.toml")
        point_at(server.server_port, monkeypatch)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.setattr(time, "sleep", server.waits.append)
        monkeypatch.setattr(download, "CHUNK_BYTES", 5)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        monkeypatch.setenv("MUTANT_NB_FETCHED", str(server.out))
        close_session()  # the hub's client reads the proxy settings when it is made
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    close_session()
    HfFileSystem.clear_instance_cache()


def test_flores_by_its_name_is_fetched_once_and_only_as_asked(
    server, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("MUTANT_NB_CACHE", str(tmp_path / "cache"))
    for _ in range(2):
        text = mn.read_corpus("flores200", "Hindi")
    assert text.texts("hi").to_list() == FILES["/flores/hin_Deva.devtest"].decode().splitlines()
    assert len(server.seen) == 2 and capsys.readouterr().out.count("Fetching") == 1  # with English
    assert not server.out.exists()  # reports still use the starter, and say nothing of it


def stored(folder):
    files = visible(folder)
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
    assert {path.name for path in folder.rglob(".*")} == {MANIFEST}

    server.seen.clear()
    fetch(megabytes=0.025)
    assert not server.seen and capsys.readouterr().out.count("already here") == 3


def sample(megabytes, folder=None):
    folder = fetch(["wikipedia"], folder, ["hi"], megabytes)
    return mn.read_corpus(folder / "train").texts("hi").to_list()


def test_wikipedia_is_sampled_up_to_its_cap(server, tmp_path):
    every = [article("hi", number) for number in range(ARTICLES)]
    texts = sample(0.05005)
    assert len(set(texts)) == len(texts) == 500 and set(texts) < set(every)
    assert texts == sample(0.05005, tmp_path / "again")
    assert sorted(sample(1)) == sorted(every)
    assert len(stored(server.out)) == 1
    with pytest.raises(mn.InputError, match="no article fits"):
        sample(0.00005)


def test_a_small_sample_comes_from_all_over_in_few_requests(server):
    numbers = [int(text.split()[2]) for text in sample(0.01)]
    assert {number // SHARD_ROWS for number in numbers} == {0, 1, 2}
    groups = {number // GROUP_ROWS for number in numbers}
    assert len(groups) == 8 and max(group % 8 for group in groups) > 2
    # The revision and the listing, then each shard's footer and each row group.
    asked = [path for path, _ in server.seen if not path.startswith("/store")]
    assert len(asked) == 2 + SHARDS + 8
    assert {server.tokens[path] for path in asked} == {"Bearer hf_made_up"}
    assert server.sent < SHARDS * 2**16 + 8 * GROUP_ROWS * 200


def test_the_hubs_rate_limit_is_waited_out(server):
    server.faults[SHARD] = [None, "limited", 503]
    assert len(sample(1)) == ARTICLES and 240 <= server.waits[0] < 250


@pytest.mark.parametrize("fault", [403, b"<html>Sign in</html>"])
def test_wikipedia_goes_on_from_the_row_groups_it_has(server, fault):
    server.faults[SHARD] = [None] * 8 + [fault] * 9  # the last row group fails
    with pytest.raises(mn.InputError, match=r"00001-of-00003\.parquet: could not be read"):
        sample(1)
    assert stored(server.out) == [] and data_folder(None) is None
    server.seen, server.faults = [], {}
    next(server.out.glob(".unfinished/*/*")).write_bytes(b"[{")
    assert len(set(sample(1))) == ARTICLES
    assert len([path for path, _ in server.seen if "/resolve/" in path]) <= SHARDS + 4


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with xopen(path, "wb", threads=0) as file:
        file.write(data)
    return path


RELEASED = '{"text": "کتاب", "title": "t", "url": "u"}\n'.encode()
RELEASED_CREDIT = b"wiki\nLicence: wiki licence\nCredit: wiki makers\nFrom: https://viewer/rows?\n"


@pytest.mark.parametrize("code", ["fas_Arab", "fa"])
def test_what_the_release_stored_counts_under_any_code(server, code):
    old = put(server.out / f"train/{code}.wikipedia-1000.jsonl.zst", RELEASED)
    put(server.out / "credits/wikipedia.txt", RELEASED_CREDIT)
    put(server.out / "parallel/flores200/zho_Hant.txt.xz", FILES["/flores/zho_Hant.devtest"])
    put(server.out / "parallel/flores200/en.txt.xz", FILES["/flores/eng_Latn.devtest"])
    fetch(languages=["fa", "zh-TW"], megabytes=0.001)
    assert not server.seen
    with pytest.raises(mn.InputError, match=f"{old.name}: .*overwrite=True"):
        fetch(["wikipedia"], languages=["fa"], megabytes=0.002)
    fetch(["wikipedia"], languages=["fa"], megabytes=0.002, overwrite=True)
    assert not old.exists() and len(visible(old.parent)) == 1
    assert COMMIT in (server.out / "credits/wikipedia.txt").read_text()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("parallel/flores200/hin_Deva.txt.xz", b"my corrections"),
        ("train/hin_Deva.wikipedia-1000.jsonl.zst", b'{"text": "mine"}\n'),
        ("credits/flores200.txt", b"Thanks to my colleagues."),
        ("credits/wikipedia.txt", RELEASED_CREDIT + b"Cleaned by me.\n"),
    ],
)
@pytest.mark.slow
def test_a_file_that_is_not_ours_is_written_over_only_on_request(server, name, data):
    if not name.startswith("credits"):
        fetch(megabytes=0.001)
        server.seen.clear()
    before = put(mine := server.out / name, data).read_bytes()
    with pytest.raises(mn.InputError, match=f"{re.escape(str(mine))}: .*overwrite=True"):
        fetch(megabytes=0.001)
    assert mine.read_bytes() == before and not server.seen
    fetch(megabytes=0.001, overwrite=True)
    assert mine.read_bytes() != before and len(stored(server.out)) == 6


@needs_exchange
@pytest.mark.slow
def test_a_killed_fetch_leaves_one_sample_and_all_other_text(server, tmp_path):
    mine = put(server.out / "train/hi.wikipedia-mine.jsonl.zst", RELEASED)
    sample(0.001)
    assert_old_or_new(lambda: sample(0.002), mine.parent, tmp_path / "kills", "text")
    assert sorted(visible(mine.parent)) == [mine.name, "hin_Deva.wikipedia-2000.jsonl.zst"]


@pytest.mark.parametrize("name", ["", "train", "credits"])
def test_a_file_where_a_folder_must_go(server, name):
    put(server.out / name, b"mine")
    with pytest.raises(mn.InputError, match="a file, where a folder is needed"):
        fetch(overwrite=True)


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

    server.faults[HINDI] = ["cut", 503]
    monkeypatch.setattr(time, "sleep", interrupt)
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
        ([500] * 6, "500.*Try again later"),
    ],
)
def test_one_bad_file_is_not_kept_and_stops_no_other(server, faults, message):
    server.faults[HINDI] = faults
    with pytest.raises(mn.InputError, match=f"(?s)hin_Deva.*{message}.*1 of 4 files"):
        fetch(["flores200", "sigmorphon2022"])
    assert len(stored(server.out)) == 3 and not list(server.out.glob(".*"))


def test_a_sign_in_page_is_not_stored_where_no_checksum_would_tell(server):
    server.faults[RUSSIAN] = ["page"]
    with pytest.raises(mn.InputError, match="a web page"):
        fetch(languages=["ru"])
    assert stored(server.out) == []


def test_a_line_that_gets_no_further_is_left_for_the_next_run(server):
    server.faults[HINDI] = ["cut", *["nothing"] * 3, *[503] * 6]
    for message in ("keeps breaking off", "503"):
        with pytest.raises(mn.InputError, match=message):
            fetch(["flores200"])
    fetch(["flores200"])
    assert hindi(server) == FILES[HINDI] and ranges(server, HINDI) == [None] + ["bytes=5-"] * 10


def test_offline_the_plan_is_shown_and_then_one_error_a_host(server, capsys, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(deaf.getsockname()[1], monkeypatch)
        with pytest.raises(mn.InputError, match=r"^(Cannot reach \S*127.0.0.1.*\n){2}6 of 6 files"):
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
    manifest = download.read_data_sets()
    assert list(manifest) == ["flores200", "sigmorphon2022", "unimorph", "wikipedia"]
    for data_set in manifest.values():
        assert len({file.path for file in data_set.files}) == len(data_set.files)
        for file in data_set.files:
            assert language_code(file.language) == file.language
            assert re.match(r"(https|hf)://.*[/@][0-9a-f]{40}/", file.url)
    with_text = {file.language[:3] for file in manifest["wikipedia"].files if file.by_default}
    assert {code[:3] for code in scheduled_and_english()} - with_text == {"brx", "doi"}


def test_the_checksums_are_those_of_the_real_files(shared):
    checked = [f for s in download.read_data_sets().values() for f in s.files if f.sha256]
    assert len(checked) == 39 + 8 + 4
    for file in checked:
        content = lzma.decompress((shared / f"{file.path}.xz").read_bytes())
        assert (len(content), hashlib.sha256(content).hexdigest()) == (file.size, file.sha256)
