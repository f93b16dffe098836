"""An OpenAI-compatible mock that costs far less than any client. It prints its port, then serves.

It answers `billing` to every question, as bare text or, when asked for a schema, as JSON. `GET /` gives
what it has served since the last one.
"""

import argparse
import asyncio
import json
import math
import random
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from http.client import HTTPConnection
from urllib.parse import urlsplit

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def _response(body: object, status: bytes = b"200 OK", headers: bytes = b"") -> bytes:
    text = json.dumps(body).encode()
    template = b"HTTP/1.1 %b\r\n%bContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
    return template % (status, headers, len(text), text)


def _completion(content: str | None, **message_fields: object) -> bytes:
    message = {"role": "assistant", "content": content, **message_fields}
    return _response(
        {
            "id": "1",
            "object": "chat.completion",
            "created": 0,
            "model": "mock",
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": {"prompt_tokens": 20, "completion_tokens": 3, "total_tokens": 23},
        }
    )


_TEXT, _ANSWERS = _completion("billing"), _completion('{"team": "billing"}')
_JUDGEMENT = _completion('{"reasoning": "It is fine.", "score": 1}')


@dataclass
class Served:
    answered: int = 0
    refused: int = 0
    # The sum of every call's latency, the first call's arrival and the last one's reply, in seconds.
    busy: float = 0
    first: float = 0
    last: float = 0


class Limit:
    """A token-bucket, fixed-window or sliding-window rate limit that no header advertises."""

    def __init__(self, kind: str, rate: float, seconds: float) -> None:
        self.kind, self.rate, self.seconds, self.room = kind, rate, seconds, max(rate * seconds, 1)
        self.tokens, self.since = self.room, 0.0
        self.admitted: deque[float] = deque()

    def wait(self, now: float) -> float:
        """Admit a call and return 0, or return the seconds until one would be admitted."""
        if self.kind == "bucket":
            self.tokens, self.since = min(self.room, self.tokens + (now - self.since) * self.rate), now
            if self.tokens < 1:
                return (1 - self.tokens) / self.rate
            self.tokens -= 1
            return 0
        start = now - (self.seconds if self.kind == "sliding" else now % self.seconds)
        while self.admitted and self.admitted[0] < start:
            self.admitted.popleft()
        if len(self.admitted) >= self.room:
            return (self.admitted[0] if self.kind == "sliding" else start) + self.seconds - now
        self.admitted.append(now)
        return 0


def latencies(median_ms: float, sigma: float) -> Iterator[float]:
    generator = random.Random(0)
    while True:
        yield median_ms and median_ms / 1000 * generator.lognormvariate(0, sigma)


class Model:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.served = options, Served()
        self.latencies = latencies(options.median_ms, options.sigma)
        self.limit = Limit(options.kind, options.rate, options.seconds) if options.rate else None

    def reply(self, request: bytes) -> tuple[bytes, float]:
        """Return the response to `request` and its latency in seconds."""
        served, now, options = self.served, time.monotonic(), self.options
        if request.startswith(b"GET"):
            self.served = Served()
            return _response(asdict(served)), 0
        served.first = served.first or now
        if wait_seconds := self.limit and self.limit.wait(now):
            served.refused += 1
            retry_header = b"Retry-After: %d\r\n" % math.ceil(wait_seconds) if options.retry_after else b""
            return _response({"error": {"message": "Slow down."}}, b"429 Too Many Requests", retry_header), 0
        latency = next(self.latencies)
        served.answered += 1
        served.busy += latency
        served.last = max(served.last, now + latency)
        return (
            _JUDGEMENT if b'"judge"' in request else _ANSWERS if b"json_schema" in request else _TEXT,
            latency,
        )


class Connection(asyncio.Protocol):
    def __init__(self, model: Model) -> None:
        self.model, self.buffer = model, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        while (end := self.buffer.find(b"\r\n\r\n")) >= 0:
            length = _LENGTH.search(self.buffer, 0, end)
            size = end + 4 + (int(length[1]) if length else 0)
            if len(self.buffer) < size:
                return
            request, self.buffer = self.buffer[:size], self.buffer[size:]
            reply, latency = self.model.reply(request)
            if latency:
                asyncio.get_running_loop().call_later(latency, self.transport.write, reply)
            else:
                self.transport.write(reply)


async def serve(model: Model) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(model), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextmanager
def mock_model(*options: str) -> Iterator[str]:
    """Start the mock in a subprocess and yield its base URL."""
    with subprocess.Popen([sys.executable, __file__, *options], stdout=subprocess.PIPE, text=True) as mock:
        try:
            assert mock.stdout is not None
            yield f"http://127.0.0.1:{int(mock.stdout.readline())}/v1"
        finally:
            mock.terminate()


def fetch_statistics(url: str) -> Served:
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", "/")
    return Served(**json.load(connection.getresponse()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--median-ms", type=float, default=0, help="Latency is lognormal")
    parser.add_argument("--sigma", type=float, default=0)
    parser.add_argument("--rate", type=float, help="The calls a second that it admits")
    parser.add_argument("--kind", choices=["bucket", "window", "sliding"], default="bucket")
    parser.add_argument("--seconds", type=float, default=1, help="The window, or what the bucket holds")
    parser.add_argument("--retry-after", action="store_true", help="In whole seconds")
    asyncio.run(serve(Model(parser.parse_args())))
