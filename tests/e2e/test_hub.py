"""Downloads, against mock hubs on 127.0.0.1."""

import fcntl
import hashlib
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

NAME = "org/model"
COMMIT = "1" * 40
NEXT_COMMIT = "2" * 40
WEIGHTS = "model.safetensors"
WAIT_SECONDS = 60
MIB = 1 << 20


def etag(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    method: str
    path: str
    authorization: str | None
    range: str | None
    time: float = field(default_factory=time.monotonic)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def start(self, status, headers=None, length=0):
        self.send_response(status)
        for name, value in ({"Content-Length": length} | (headers or {})).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        hub = self.server
        hub.requests.append(Request(self.command, self.path, self.headers["Authorization"], self.headers["Range"]))
        if self.path.startswith(f"/api/models/{NAME}/revision/"):
            return self.send_list(unquote(self.path.rpartition("/")[2].removesuffix("?blobs=true")))
        _, org, model, route, revision, name = map(unquote, self.path.split("/", 5))
        commit = hub.refs.get(revision, revision)
        if f"{org}/{model}" != NAME:
            return self.start(401)
        if commit not in hub.commits:
            return self.start(404, {"X-Error-Code": "RevisionNotFound"})
        faults = hub.faults.get((self.command, name))
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self.start(fault)
        if isinstance(fault, tuple):
            return self.start(*fault)
        if fault == "long error":
            self.start(404, length=MIB + 1)
            return self.wfile.write(bytes(MIB + 1))
        if name not in hub.commits[commit]:
            return self.start(404, {"X-Error-Code": "EntryNotFound"})

        content = hub.commits[commit][name]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{etag(name, content)}"'}
        if isinstance(fault, dict):
            return self.start(302 if "Location" in fault else 200, headers | fault, len(content))
        if route == "resolve" and hub.storage:
            # As on huggingface.co: large files are on another host, and small ones under another path.
            headers["X-Linked-Etag"] = headers.pop("ETag")
            headers["Location"] = f"/{NAME}/stored/{commit}/{name}"
            if name.endswith(".safetensors"):
                headers |= {"Location": hub.storage.url + headers["Location"], "X-Linked-Size": len(content)}
            return self.start(302, headers)
        self.send_file(content, headers if route == "resolve" else {"ETag": '"opaque"'}, fault)
        hub.refs |= hub.refs_after_first_answer

    def do_HEAD(self):
        self.do_GET()

    def send_list(self, revision):
        files = self.server.commits.get(self.server.refs.get(revision, revision))
        if files is None:
            return self.start(404, {"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
        self.send_file(json.dumps({"siblings": siblings}).encode(), {}, None)

    def send_file(self, content, headers, fault):
        first = int(self.headers.get("Range", "bytes=0-")[6:-1]) if fault != "ignore range" else 0
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        body = {"corrupt": content[::-1], "overlong": content + b"more", "short": content[:-1]}
        body = body.get(fault, content)[first:]
        self.start(206 if first else 200, headers, len(body))
        if self.command == "GET":
            self.close_connection = fault in ("cut", "stall")
            self.wfile.write(body[: len(body) // 2] if self.close_connection else body)
            if fault == "stall":
                self.server.closing.wait(WAIT_SECONDS)


class Hub(ThreadingHTTPServer):
    def __init__(self, commits, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.commits = commits
        self.refs = {"main": COMMIT}
        self.refs_after_first_answer = {}
        self.storage = None
        self.faults = {}  # By method and file, one for each request: a status, headers, both, or a word.
        self.requests = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *args):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def downloads(self, name):
        return [request for request in self.requests if request.method == "GET" and request.path.endswith(name)]


class Client:
    """rote, with an empty cache and the mock as its hub."""

    def __init__(self, rote, hub, home):
        self.rote = rote
        self.home = home
        self.cache = home / "hub/models--org--model"
        self.snapshot = self.cache / "snapshots" / COMMIT
        self.env = {"HF_HOME": home, "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": None, "no_proxy": "*"}
        self.env |= dict.fromkeys(["HUGGINGFACE_HUB_CACHE", "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE"])

    def pull(self, name=NAME, **env):
        return Path(self.rote("pull", name, env=self.env | env).stdout.removesuffix("\n"))

    def run(self, *flags, **options):
        return self.rote("run", "-m", NAME, "--json", "-n", 2, "Hi", *flags, env=self.env, **options)

    def failure(self, name=NAME, **env):
        return self.rote.error("pull", "-q", name, code=3, env=self.env | env)

    def assert_incomplete(self):
        assert not (self.snapshot / WEIGHTS).exists()
        assert "HF_HUB_OFFLINE" in self.failure(HF_HUB_OFFLINE=1)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition):
    for _ in range(WAIT_SECONDS * 100):
        if condition():
            return
        threading.Event().wait(0.01)
    pytest.fail("it never happened")


@pytest.fixture
def files(tiny_llama):
    return contents(tiny_llama)


@pytest.fixture
def hub(files):
    with Hub({COMMIT: files}) as server:
        yield server


@pytest.fixture
def client(rote, hub, tmp_path):
    return Client(rote, hub, tmp_path / "home")


@pytest.fixture
def partial(client, files):
    return client.cache / "blobs" / f"{etag(WEIGHTS, files[WEIGHTS])}.incomplete"


@pytest.fixture
def dead_endpoint():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unanswered.getsockname()[1]}"


def test_the_cache_has_the_standard_layout(client, hub, files):
    assert client.pull() == client.snapshot
    assert contents(client.snapshot) == files
    for name, content in files.items():
        assert os.readlink(client.snapshot / name) == f"../../blobs/{etag(name, content)}"
    assert len(contents(client.cache / "blobs")) == len(files)
    assert contents(client.cache / "refs") == {"main": COMMIT.encode()}
    assert (client.cache / ".no_exist" / COMMIT / "chat_template.jinja").read_bytes() == b""
    assert all(request.path.startswith(f"/{NAME}/resolve/") for request in hub.requests)


def test_a_model_that_takes_images_comes_with_its_processor_settings(client, hub, tiny_llama):
    hub.commits[COMMIT] = contents(tiny_llama.with_name("tiny-idefics3"))
    assert contents(client.pull()) == hub.commits[COMMIT]


def test_a_cached_model_runs_without_the_network(rote, client, hub, tiny_llama):
    client.pull()
    hub.requests.clear()
    assert client.pull(HF_HUB_OFFLINE=1) == client.snapshot
    models = (NAME, f"{NAME}@{COMMIT}", tiny_llama)
    assert len({rote("run", "-m", model, "-n", 8, "Hi", env=client.env).stdout for model in models}) == 1
    assert hub.requests == []


def test_variables_choose_the_cache(client, tmp_path):
    assert client.pull(HF_HUB_CACHE=tmp_path / "a").is_relative_to(tmp_path / "a/models--org--model")
    assert client.pull(HF_HOME=None, XDG_CACHE_HOME=tmp_path).is_relative_to(tmp_path / "huggingface/hub")
    assert client.pull(HF_HOME=None, XDG_CACHE_HOME=None, HOME=tmp_path).is_relative_to(tmp_path / ".cache/huggingface")
    (tmp_path / "file").touch()
    assert "cannot write" in client.failure(HF_HUB_CACHE=tmp_path / "file")


def test_all_files_come_from_one_commit(client, hub, files):
    hub.commits[NEXT_COMMIT] = {name: content + b" " for name, content in files.items()}
    hub.refs_after_first_answer = {"main": NEXT_COMMIT}
    assert contents(client.pull()) == files


def test_revisions_share_blobs(client, hub, files):
    hub.commits[NEXT_COMMIT] = files | {"config.json": files["config.json"] + b" "}
    hub.refs["refs/pr/1"] = NEXT_COMMIT
    client.pull()
    assert contents(client.pull(f"{NAME}@refs/pr/1")) == hub.commits[NEXT_COMMIT]
    assert (client.cache / "refs/refs/pr/1").read_text() == NEXT_COMMIT
    assert len(hub.downloads(WEIGHTS)) == 1


def test_a_tokenizer_alone_is_not_the_model(rote, client, hub, files):
    assert rote("tokenize", "-m", NAME, input="Hi", env=client.env).json()
    assert hub.downloads(WEIGHTS) == []
    client.assert_incomplete()
    assert contents(client.pull()) == files


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", WEIGHTS])
def test_a_download_cut_off_between_files_is_not_complete(rote, client, hub, files, name):
    hub.faults["GET", name] = [403]
    assert name in client.failure()
    client.assert_incomplete()
    if name != WEIGHTS:
        rote.error("tokenize", "-m", f"{NAME}@{COMMIT}", code=3, env=client.env | {"HF_HUB_OFFLINE": 1})
    assert contents(client.pull()) == files


def test_every_shard_is_needed(client, hub, files):
    index = {"weight_map": {"a": "one.safetensors", "b": "two #.safetensors"}}
    del files[WEIGHTS]
    assert "neither model.safetensors nor" in client.failure()
    files |= {"model.safetensors.index.json": json.dumps(index).encode(), "one.safetensors": b"1"}
    assert "two #.safetensors" in client.failure()
    assert "HF_HUB_OFFLINE" in client.failure(f"{NAME}@{COMMIT}", HF_HUB_OFFLINE=1)
    files["two #.safetensors"] = b"2"
    assert contents(client.pull()) == files
    assert client.pull(HF_HUB_OFFLINE=1) == client.snapshot


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_resumes(rote, client, hub, files, partial, stop):
    half = len(files[WEIGHTS]) // 2
    hub.faults["GET", WEIGHTS] = ["stall"]
    with rote.start("pull", NAME, env=client.env) as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size == half)
        process.send_signal(stop)
        assert process.wait(WAIT_SECONDS) == (130 if stop == signal.SIGINT else -stop)
    client.assert_incomplete()
    assert contents(client.pull()) == files
    assert hub.downloads(WEIGHTS)[-1].range == f"bytes={half}-"
    assert not partial.exists()


@pytest.mark.parametrize(
    "faults",
    [[503, 429, None], ["cut"] * 6 + [None], ["cut", "ignore range"], ["stall", None], ["short", None]],
    ids=str,
)
def test_passing_faults_are_retried(client, hub, files, faults):
    hub.faults = {("GET", WEIGHTS): list(faults), ("HEAD", "config.json"): [500]}
    assert contents(client.pull(HF_HUB_DOWNLOAD_TIMEOUT=1)) == files
    assert len(hub.downloads(WEIGHTS)) == len(faults)


def test_retries_wait_ever_longer_and_end(client, hub):
    hub.faults["HEAD", "chat_template.jinja"] = [503] * 100
    assert "HTTP 503" in client.failure()
    assert not (client.cache / ".no_exist").exists()
    times = [request.time for request in hub.requests if request.path.endswith("chat_template.jinja")]
    assert all(b - a >= wait for a, b, wait in zip(times[:-1], times[1:], [0.25, 0.5, 1, 2], strict=True))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors.index.json"])
def test_a_file_too_large_to_read_is_not_downloaded(rote, client, hub, files, name):
    files["model.safetensors.index.json"] = files.pop(WEIGHTS)
    hub.faults["HEAD", name] = [{"Content-Length": 256 * MIB + 1}]
    message = rote.refusal("pull", "-q", NAME, code=3, env=client.env)
    assert f"{name} of {NAME} has 268435457 bytes; the limit is 256.0 MiB" in message
    assert hub.downloads(f"/{name}") == []


def test_an_error_page_is_not_read_without_end(rote, client, hub):
    hub.faults["GET", WEIGHTS] = ["long error"]
    assert "HTTP 404, has over 1.0 MiB" in rote.refusal("pull", "-q", NAME, code=3, env=client.env)


@pytest.mark.parametrize(
    ("name", "fault", "reason"),
    [(WEIGHTS, "corrupt", "hash"), ("tokenizer.json", "corrupt", "hash"), (WEIGHTS, "overlong", "more than")],
)
def test_wrong_bytes_are_refused(client, hub, files, name, fault, reason):
    hub.faults["GET", name] = [fault]
    assert reason in client.failure()
    assert not (client.cache / "blobs" / etag(name, files[name])).exists()
    client.assert_incomplete()
    assert contents(client.pull()) == files


@pytest.mark.parametrize(("suffix", "size"), [(".incomplete", 100), (".incomplete", 10**6), ("", 100)])
def test_bad_leftovers_are_replaced(client, files, partial, suffix, size):
    partial.parent.mkdir(parents=True)
    partial.with_suffix(suffix).write_bytes(b"x" * size)
    assert contents(client.pull()) == files


@pytest.mark.parametrize("kind", ["pipe", "link"])
def test_leftovers_that_are_not_files_are_replaced(client, files, partial, tmp_path, kind):
    outside = tmp_path / "outside"
    outside.write_bytes(b"mine")
    for path in (partial, partial.with_suffix(""), client.cache / "refs/main"):
        path.parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(path) if kind == "pipe" else path.symlink_to(outside)
    assert contents(client.pull()) == files
    assert outside.read_bytes() == b"mine"


def test_a_deleted_blob_is_fetched_again(client, files):
    (client.pull() / "tokenizer.json").resolve().unlink()
    assert contents(client.pull()) == files


def test_it_waits_for_another_download_of_the_same_blob(rote, client, hub, files, partial):
    lock_path = client.home / "hub/.locks/models--org--model" / f"{partial.stem}.lock"
    lock_path.parent.mkdir(parents=True)
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = rote.start("pull", NAME, env=client.env)
        wait_until(lambda: any(request.path.endswith(WEIGHTS) for request in hub.requests))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        partial.with_suffix("").write_bytes(files[WEIGHTS])
    process.communicate(timeout=WAIT_SECONDS)
    assert process.returncode == 0 and hub.downloads(WEIGHTS) == []
    assert contents(client.snapshot) == files


def test_a_cache_that_another_tool_filled(rote, client, hub, files, dead_endpoint):
    client.pull()
    shutil.rmtree(client.cache / ".no_exist")
    for env in ({"HF_HUB_OFFLINE": 1}, {"HF_ENDPOINT": dead_endpoint}):
        assert "chat_template.jinja" in rote("info", "-m", NAME, env=client.env | env).stderr

    hub.requests.clear()
    listing = client.cache / "trees" / f"{COMMIT}.json"
    listing.parent.mkdir()
    listing.write_text(json.dumps({"format_version": 1, "files": dict.fromkeys(files, {})}))
    assert rote("info", "-m", NAME, env=client.env).stderr == "" and hub.requests == []

    listing.unlink()
    files["chat_template.jinja"] = b"{{ messages[0].content }}"
    assert contents(client.pull()) == files
    assert hub.downloads(WEIGHTS) == []


@pytest.mark.parametrize("missing", [".no_exist", f"snapshots/{COMMIT}/{WEIGHTS}"])
def test_only_pull_moves_on_from_the_cached_commit(client, hub, files, missing):
    client.pull()
    expected = client.run().json()
    hub.commits[NEXT_COMMIT] = {name: content.replace(b"assistant", b"asSistant") for name, content in files.items()}
    hub.refs["main"] = NEXT_COMMIT
    shutil.rmtree(client.cache / missing) if missing == ".no_exist" else (client.cache / missing).unlink()
    assert client.run().json() == expected and (client.cache / "refs/main").read_text() == COMMIT
    assert client.pull().name == (client.cache / "refs/main").read_text() == NEXT_COMMIT
    assert client.run().json() != expected


def test_a_cache_that_cannot_be_written_works(client):
    """Root ignores modes, so plain files stand where rote would write."""
    client.pull()
    expected = client.run().json()
    for folder in (client.cache / ".no_exist", client.home / "hub/.locks"):
        shutil.rmtree(folder)
        folder.touch()
    assert client.run().json() == expected


@pytest.mark.parametrize("name", ["tokenizer_config.json", "generation_config.json"])
def test_a_bare_404_is_not_remembered(client, hub, files, name):
    hub.faults["HEAD", name] = [404]
    assert f"no {name}" in client.run().stderr
    client.run()
    assert contents(client.snapshot) == files


def test_the_template_for_tools_is_downloaded(client, files):
    files["additional_chat_templates/tool_use.jinja"] = b"{{ tools }}{{ messages[0].content }}"
    assert contents(client.pull()) == files


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", {"model_type": "mamba"}, "mamba"),
        ("config.json", {"quantization_config": {"quant_method": "hqq"}}, "quantization_config"),
        ("adapter_config.json", {"peft_type": "IA3"}, "adapter"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights(client, hub, files, name, change, cause):
    files[name] = json.dumps(json.loads(files.get(name, "{}")) | change).encode()
    assert cause in client.failure() and cause in client.run(code=3).stderr
    assert hub.downloads(WEIGHTS) == []


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("headers", [{"Retry-After": 1}, {"RateLimit": '"resolvers";r=0;t=1'}], ids=str)
def test_it_waits_as_long_as_the_hub_asks(rote, client, hub, method, headers):
    hub.faults[method, WEIGHTS] = [(429, headers)]
    assert "waiting 1 s" in rote("pull", NAME, env=client.env).stderr
    first, second = (one.time for one in hub.requests if one.method == method and one.path.endswith(WEIGHTS))
    assert second - first >= 1


def test_the_hubs_own_message_is_shown(client, hub):
    hub.faults["HEAD", "config.json"] = [
        (403, {"X-Error-Message": "Your request is awaiting a review"}),
        (429, {"X-Error-Message": "Quota used up", "Retry-After": 86400}),
    ]
    assert "awaiting a review" in client.failure()
    assert "Quota used up); try again in 86400 s" in client.failure()


@pytest.mark.parametrize("source", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "file"])
def test_the_token_goes_to_the_endpoint_only(client, hub, files, source):
    client.home.mkdir()
    (client.home / "token").write_text("hf_file\n")
    with Hub(hub.commits) as hub.storage:
        assert contents(client.pull(**({} if source == "file" else {source: f"hf_{source}"}))) == files
    assert {request.authorization for request in hub.requests} == {f"Bearer hf_{source}"}
    assert [(request.method, request.authorization) for request in hub.storage.requests] == [("GET", None)]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_tls_trusts_only_the_named_certificates(client, hub, files, tmp_path, variable):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Hub(hub.commits, tls) as secure:
        client.env |= {"HF_ENDPOINT": secure.url, "SSL_CERT_FILE": None, "CURL_CA_BUNDLE": None}
        assert "certificate" in client.failure()
        client.env[variable] = certificate
        secure.storage = hub
        assert "not https" in client.failure() and hub.requests == []
        secure.storage = None
        assert contents(client.pull()) == files


def test_refusals_say_what_to_do(client, hub, dead_endpoint):
    assert "set HF_TOKEN" in client.failure("org/private")
    assert "token is valid" in (message := client.failure("org/private", HF_TOKEN="hf_secret"))
    assert "hf_secret" not in message
    assert "revision, v9" in client.failure(f"{NAME}@v9")
    hub.faults["HEAD", "config.json"] = [403, 404]
    assert "gated" in client.failure()
    assert "no config.json" in client.failure()
    assert dead_endpoint in client.failure(HF_ENDPOINT=dead_endpoint)
    assert not client.home.exists()


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_asks_nothing(client, hub, variable):
    assert variable in client.failure(**{variable: "True"})
    assert hub.requests == []


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"ETag": '"../../outside"'}, "ETag"),
        ({"X-Repo-Commit": "../../outside"}, "X-Repo-Commit"),
        ({"X-Repo-Commit": None}, "X-Repo-Commit"),
        ({"X-Linked-Etag": '"../../outside"'}, "ETag"),
        ({"X-Linked-Etag": COMMIT, "X-Linked-Size": 2**64}, "a size"),
        ({"Location": f"/{NAME}/resolve/main/config.json"}, "redirects too often"),
    ],
)
def test_unusable_answers_write_nothing(client, hub, headers, reason):
    hub.faults["HEAD", "config.json"] = [headers] * 100
    assert reason in client.failure()
    assert not client.home.exists()


def test_a_shard_cannot_leave_the_snapshot(client, hub, files):
    del files[WEIGHTS]
    files |= {"model.safetensors.index.json": b'{"weight_map": {"a": "../outside"}}', "../outside": b"1"}
    assert "../outside" in client.failure()
    assert not any("outside" in request.path for request in hub.requests)


@pytest.mark.parametrize(
    "name", ["model", "org/", "org/..", "org/a/b", "a--b/c", "org/a?b", f"{NAME}@", f"{NAME}@../x", f"{NAME}@/x"]
)
def test_bad_names_reach_neither_the_hub_nor_the_cache(rote, client, hub, tmp_path, name):
    assert "not a hub name" in rote.error("pull", name, code=3, env=client.env, cwd=tmp_path)
    assert hub.requests == [] and not client.home.exists()


def test_a_name_whose_first_part_exists_is_a_path(rote, client, hub, tmp_path):
    (tmp_path / "org").mkdir()
    assert "taken as a path" in rote.error("pull", NAME, code=3, env=client.env, cwd=tmp_path)
    (tmp_path / NAME).mkdir()
    assert rote("pull", NAME, env=client.env, cwd=tmp_path).stdout == f"{NAME}\n"
    assert hub.requests == []
