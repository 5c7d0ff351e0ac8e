"""A running `rote serve`, and a plain client of it."""

import http.client
import json
import re
import signal
import tempfile
from dataclasses import dataclass

from jobs import TIMEOUT_SECONDS, wait_until

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HI = [{"role": "user", "content": "Hi"}]


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    def events(self):
        assert self.headers["Content-Type"] == "text/event-stream" and self.text.endswith("\n\n")
        events = [event.removeprefix("data: ") for event in self.text[:-2].split("\n\n")]
        return [event if event == "[DONE]" else json.loads(event) for event in events]

    def error(self, status):
        error = self.json()["error"]
        assert (self.status, [*error]) == (status, ["message", "type", "param", "code"]), self
        return error


class Server:
    def __init__(self, rote, model, *flags, env=None):
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = rote.start(
            "serve", "-m", model, "--threads", 1, "--port", 0, *flags, env=env, stderr=self.stderr
        )
        self.url = self.process.stdout.readline().decode().strip()
        assert re.fullmatch(r"http://\S+:\d+", self.url), self.log()
        self.port = int(self.url.rpartition(":")[2])

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)

    def send(self, path, body=None, headers=None, method=None):
        """The connection, with the answer unread. A body that is a dict goes as JSON."""
        connection = self.connect()
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return connection

    def request(self, *args, **options):
        return receive(self.send(*args, **options))

    def answer(self, path, **body):
        """The body of a good answer. That of a stream is put together as a client would."""
        response = self.request(path, body)
        assert response.status == 200, response
        return join_chunks(response.events()) if body.get("stream") else response.json()

    def metrics(self):
        lines = self.request("/metrics").text.splitlines()
        return {name.removeprefix("rote_"): int(value) for name, value in (x.split() for x in lines if x[0] != "#")}

    def wait_for(self, **values):
        wait_until(lambda: values.items() <= self.metrics().items())

    def log(self):
        self.stderr.seek(0)
        return self.stderr.read().decode()

    def close(self):
        """Ends it as a user would, unless the test has."""
        with self.process, self.stderr:
            try:
                if self.process.returncode is None:
                    self.process.terminate()
                    assert self.process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM, self.log()
            finally:
                self.process.kill()


def receive(connection):
    try:
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def merge(whole, part):
    """Strings and lists grow."""
    for key, value in part.items():
        if whole.get(key) is None or key == "index":
            whole[key] = value
        elif isinstance(value, dict):
            merge(whole[key], value)
        elif value is not None:
            whole[key] += value


def join_chunks(events):
    *chunks, done = events
    assert done == "[DONE]" and len({chunk["id"] for chunk in chunks}) == 1, events
    choices = {}
    for part in (part for chunk in chunks for part in chunk["choices"]):
        choice = choices.setdefault(part["index"], {})
        assert choice.get("finish_reason") is None
        merge(choice, part)
    for choice in choices.values():
        if "delta" in choice:
            choice["message"] = choice.pop("delta") | {"refusal": None}
    return chunks[-1] | {"choices": [choices[index] for index in range(len(choices))]}
