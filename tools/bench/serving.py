"""Times a work through `rote serve`, with one client for each place in the batch, beside `rote batch`.

python -m tools.bench.serving ROTE MODEL WORK [--clients 256] [--flags="--quantize fp8"]
"""

import argparse
import asyncio
import json
import shlex
import subprocess
import time
from typing import Any
from urllib.parse import urlsplit

from tools.bench.jobs import WORKS, rows_of
from tools.bench.works import time_rote


async def complete(port: int, row: dict[str, Any], streams: bool) -> None:
    """It parses nothing, so that one thread can stand for all clients."""
    settings = {key: value for key, value in row.items() if key != "prompt_token_ids"}
    options = {"stream": True, "stream_options": {"include_usage": True}} if streams else {}
    body = json.dumps({"prompt": row["prompt_token_ids"]} | settings | options)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        f"POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    answer = await reader.read()
    writer.close()
    if f'"completion_tokens":{row["max_tokens"]},'.encode() not in answer:
        raise SystemExit(f"a request failed: {answer[-400:]!r}")


async def time_clients(port: int, rows: list[dict[str, Any]], clients: int, streams: bool) -> float:
    unsent = iter(rows)

    async def client() -> None:
        for row in unsent:
            await complete(port, row, streams)

    start = time.monotonic()
    await asyncio.gather(*(client() for _ in range(clients)))
    return time.monotonic() - start


def time_server(command: list[str], rows: list[dict[str, Any]], clients: int, streams: bool) -> float:
    with subprocess.Popen([*command, "--port", "0", "-q"], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            port = urlsplit(server.stdout.readline().strip()).port
            if port is None:
                raise SystemExit("the server did not start")
            return asyncio.run(time_clients(port, rows, clients, streams))
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote")
    parser.add_argument("model", help="with a tokenizer")
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("--clients", type=int, default=256)
    parser.add_argument("--flags", default="", help="more flags for rote")
    args = parser.parse_args()
    flags = ["-m", args.model, "--max-batch", str(args.clients), "--speculate", "off", *shlex.split(args.flags)]
    rows = rows_of(args.work)
    tokens = sum(row["max_tokens"] for row in rows)
    batch_seconds, _ = time_rote([args.rote, "batch", "--stats", *flags], args.work, 0)
    print(f"batch: {tokens / batch_seconds:.1f} tokens/s", flush=True)
    for name, streams in (("whole answers", False), ("streams", True)):
        seconds = time_server([args.rote, "serve", *flags], rows, args.clients, streams)
        print(f"{name}: {tokens / seconds:.1f} tokens/s, {batch_seconds / seconds:.0%} of batch", flush=True)


if __name__ == "__main__":
    main()
