"""Many clients of `rote serve` at once, not all of which behave."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

from servers import CHAT, COMPLETIONS
from test_server import WITH_USAGE, batch_bodies, essence

from tools.bench.process import anonymous_bytes

IS_SANITIZED = bool(os.environ.get("ROTE_BIN_IS_SANITIZED"))
CLIENTS, REQUESTS = 64, 320 if IS_SANITIZED else 2000


def make_request(rng):
    text = rng.choice(["", "All rows share this start. " * 3]) + f"Say {rng.random()}."
    body = {"temperature": rng.choice([0.7, 1.3]), "seed": rng.getrandbits(32), "max_tokens": rng.randint(1, 24)}
    body |= rng.choice(
        [{}, {"n": 3}, {"stop": "e"}, {"presence_penalty": 1}, {"choices": ["a", "b c"], "max_tokens": 9}]
    )
    if rng.random() < 0.5:
        return COMPLETIONS, body | {"prompt": text, "logprobs": 1}
    return CHAT, body | {"messages": [{"role": "user", "content": text}], "logprobs": True}


def act(server, index, path, body):
    """The answer, unless this client leaves or is refused."""
    if index % 10 == 0:
        server.send(path, body | {"max_tokens": 900, "ignore_eos": True}).close()
    elif index % 10 == 5:
        connection = server.send(path, body | {"max_tokens": 900, "ignore_eos": True, "stream": True})
        with connection.getresponse() as response:
            assert response.read(6) == b"data: "
        connection.close()
    elif index % 20 == 1:
        text = json.dumps(body).encode()
        server.request(path, text[: index % len(text)] if index % 40 == 1 else body | {"top_p": "high"}).error(400)
    else:
        return essence(server.answer(path, **body, **(WITH_USAGE if index % 2 else {})))
    return None


def test_every_finished_answer_equals_that_of_batch(rote, serve, tiny_llama):
    requests = [make_request(random.Random(index)) for index in range(REQUESTS)]
    expected = batch_bodies(rote, tiny_llama, requests)
    server = serve("--kv-tokens", 2048)  # So few that sequences are preempted.
    answers, sizes = [], []
    with ThreadPoolExecutor(CLIENTS) as clients:
        for half in (range(REQUESTS // 2), range(REQUESTS // 2, REQUESTS)):
            answers += clients.map(lambda index: act(server, index, *requests[index]), half)
            server.wait_for(requests=0, sequences=0, cache_pages_in_use=0)
            sizes.append(anonymous_bytes(server.process.pid))
    assert answers.count(None) == REQUESTS // 4
    assert [index for index, answer in enumerate(answers) if answer and answer != essence(expected[index])] == []
    # A sanitizer keeps freed memory for a while, and looks for leaks itself.
    assert IS_SANITIZED or sizes[1] - sizes[0] < 4 << 20, sizes
