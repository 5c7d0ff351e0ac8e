"""Whom `rote serve` refuses, what it bounds, and how it ends."""

import os
import signal
import socket

import pytest
from checkpoints import make_endless_model
from jobs import TIMEOUT_SECONDS, wait_until
from servers import CHAT, COMPLETIONS, HI, receive
from test_vision import MODEL as VISION_MODEL

from tools.reference.pictures import write_pattern

SHORT = {"prompt": "a", "max_tokens": 1}
ENDLESS = {"prompt": "a", "max_tokens": 250_000}


@pytest.fixture
def endless(model_copy):
    return make_endless_model(model_copy)


def test_it_listens_on_loopback_and_refuses_web_pages(serve):
    server = serve()
    own = f"127.0.0.1:{server.port}"
    assert server.url == f"http://{own}"
    for headers in [{"Host": "LocalHost:1"}, {"Host": "[::1]:80"}, {"Origin": f"http://{own}"}]:
        assert server.request(COMPLETIONS, SHORT, headers).status == 200
    for host in ["example.com", f"localhost.example.com:{server.port}", "127.0.0.1.example.com"]:
        assert server.request("/v1/models", None, {"Host": host}).error(403)["code"] == "foreign_host"
    for origin in ["https://example.com", "null", "http://localhost:3000"]:
        for method in ["POST", "OPTIONS"]:
            assert server.request(COMPLETIONS, SHORT, {"Origin": origin}, method).error(403)["code"] == "foreign_origin"


def test_another_address_needs_a_key(rote, serve, tiny_llama):
    flags = ["--host", "0.0.0.0", "--port", 0]
    assert "needs a key" in rote.error("serve", "-m", tiny_llama, *flags, code=2, env={"ROTE_API_KEY": " "})
    server = serve(*flags, env={"ROTE_API_KEY": "sesame"})
    for wrong in ["", "sesame", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame"]:
        assert server.request(COMPLETIONS, SHORT, {"Authorization": wrong}).error(401)["code"] == "invalid_api_key"
    assert [server.request(path).status for path in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
    assert server.request(COMPLETIONS, SHORT, {"Authorization": "bearer sesame", "Host": "gpu-box"}).status == 200


def test_a_key_file_as_people_save_it(rote, serve, tiny_llama, tmp_path):
    file = tmp_path / "key"
    for content in [b"sesame", b"\xef\xbb\xbfsesame \r\n\r\n", "sesame\r\n".encode("utf-16")]:
        file.write_bytes(content)
        server = serve("--api-key-file", file, env={"ROTE_API_KEY": "other"})
        statuses = [
            server.request("/metrics", None, {"Authorization": f"Bearer {k}"}).status for k in ("sesame", "other")
        ]
        assert statuses == [200, 401]
    for content, cause in [("\n", "empty"), ("sesame\nbarley\n", "one word")]:
        file.write_text(content)
        message = rote.error("serve", "-m", tiny_llama, "--port", 0, "--api-key-file", file, code=2)
        assert cause in message and "sesame" not in message


def test_a_port_is_not_shared(rote, serve, tiny_llama):
    assert "already in use" in rote.error("serve", "-m", tiny_llama, "--port", serve().port, code=3)


def test_images_come_only_as_data_urls(serve, tmp_path):
    server, picture = serve(model=VISION_MODEL), write_pattern(tmp_path, 20, 20)
    for source in [str(picture), f"file://{picture}", f"{server.url}/health", str(tmp_path / "absent.png")]:
        parts = [{"type": "image_url", "image_url": {"url": source}}, {"type": "image", "path": source}]
        bodies = [{"messages": [{"role": "user", "content": [part]}]} for part in parts]
        for body in [*bodies, {"messages": HI, "images": [source]}]:
            assert "reads no file" in server.request(CHAT, body).error(400)["message"]


def test_a_large_body_gets_413(serve):
    server, piece = serve(), b" " * (1 << 20)
    for body in [piece * 65, iter([piece] * 65)]:
        assert "64.0 MiB" in server.request(CHAT, body).error(413)["message"]
    scored = {"prompt": [[5] * 4000] * 2, "echo": True, "logprobs": 20, "n": 128, "temperature": 1}
    assert "memory" in server.request(COMPLETIONS, scored).error(413)["message"]
    assert server.request(COMPLETIONS, SHORT).status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gets_429_and_clients_that_leave_free_it(serve, endless, stream):
    server = serve("--max-batch", 2, "--max-queue", 1, model=endless)
    clients = [server.send(COMPLETIONS, ENDLESS | {"stream": stream}) for _ in range(3)]
    server.wait_for(requests=3, sequences=3)
    response = server.request(COMPLETIONS, SHORT)
    assert response.error(429)["type"] == "rate_limit_error" and response.headers["Retry-After"] == "1"
    assert server.metrics()["cache_pages_in_use"] > 0
    for client in clients:
        client.close()
    server.wait_for(requests=0, sequences=0, cache_pages_in_use=0)
    assert server.request(COMPLETIONS, SHORT).status == 200


def test_silent_clients_are_dropped(serve):
    server = serve("--idle-timeout", 1)
    starts = [b"", b"POST /v1/comp", b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]
    clients = [socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) for _ in starts]
    for client, start in zip(clients, starts, strict=True):
        client.sendall(start)
    for client in clients:
        with client, client.makefile("rb") as stream:
            assert stream.read()[:12] in (b"", b"HTTP/1.1 400")
    server.wait_for(requests=0)


def test_prompts_are_not_logged(serve):
    server = serve("-v")
    for body in [{"prompt": "sesame", "max_tokens": 2}, {"prompt": {"sesame": 1}}, b'{"prompt": sesame']:
        server.request(COMPLETIONS + "?sesame", body)
    assert server.log().count(COMPLETIONS) == 3 and "sesame" not in server.log()


def test_sigterm_lets_answers_end(serve, endless):
    server = serve("--max-batch", 1, model=endless)
    blocker = server.send(COMPLETIONS, ENDLESS)
    server.wait_for(sequences=1)
    waiting = [server.send(COMPLETIONS, {"prompt": "a", "max_tokens": 9, "stream": stream}) for stream in (False, True)]
    server.wait_for(sequences=3)
    server.process.terminate()
    wait_until(lambda: server.request("/health").status == 503)
    assert server.request(COMPLETIONS, SHORT).error(503)["code"] == "shutting_down"
    blocker.close()
    whole, streamed = map(receive, waiting)
    assert whole.json()["choices"][0]["text"] == "la" * 9 and streamed.events()[-1] == "[DONE]"
    assert server.process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM


def test_a_second_signal_ends_it_at_once(serve, endless):
    server = serve(model=endless)
    client = server.send(COMPLETIONS, ENDLESS)
    server.wait_for(sequences=1)
    server.process.send_signal(signal.SIGINT)
    wait_until(lambda: "a second signal" in server.log())
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGINT
    client.close()


def test_clients_are_told_when_the_engine_is_lost(serve, endless, device):
    if device != "cpu":
        pytest.skip("a GPU has its own copy of the weights")
    server = serve(model=endless)
    client = server.send(COMPLETIONS, ENDLESS)
    server.wait_for(sequences=1)
    os.utime(endless / "model.safetensors", (1, 1))
    response = receive(client)
    assert "model.safetensors" in response.error(500)["message"] and response.headers["X-Should-Retry"] == "false"
    assert server.process.wait(TIMEOUT_SECONDS) == 3
