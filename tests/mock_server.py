"""An OpenAI-compatible server on loopback, whose replies a test decides."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class MockCall:
    path: str
    body: dict
    headers: dict
    time: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        """Return the last user message."""
        return next(
            message["content"] for message in reversed(self.body["messages"]) if message["role"] == "user"
        )

    @property
    def model(self):
        return self.body.get("model")


@dataclass
class RawResponse:
    """A reply that is not a plain completion."""

    status: int = 200
    body: object = field(default_factory=lambda: {"error": {"message": "Something went wrong."}})
    headers: dict = field(default_factory=dict)


@dataclass
class AbortedResponse:
    """Sends `start` of a longer body, then resets the connection, or with `drip` sends spaces slowly."""

    start: bytes = b""
    drip: bool = False


def build_completion(content, model="mock", finish="stop", tokens=(10, 5), **message):
    text = content if content is None or isinstance(content, str) else json.dumps(content)
    return RawResponse(
        body={
            "model": model,
            "choices": [
                {"finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
            ],
            "usage": {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]},
        }
    )


class MockServer:
    """`reply` maps a MockCall to text, an object, a RawResponse or an AbortedResponse. It may be async."""

    def __init__(self):
        self.reply = lambda call: "ok"
        self.calls = []
        self.in_flight = self.max_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=50_000_000)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        call = MockCall(request.path, await request.json(), dict(request.headers))
        self.calls.append(call)
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            reply = self.reply(call)
            reply = await reply if asyncio.iscoroutine(reply) else reply
        finally:
            self.in_flight -= 1
        if isinstance(reply, AbortedResponse):
            return await self._break(request, reply)
        reply = reply if isinstance(reply, RawResponse) else build_completion(reply, call.model or "mock")
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        return web.Response(
            status=reply.status, body=body, headers=reply.headers, content_type="application/json"
        )

    async def _break(self, request, reply):
        response = web.StreamResponse(headers={"Content-Length": "1000000"})
        if reply.start:
            await response.prepare(request)
            await response.write(reply.start)
        while reply.drip:
            await asyncio.sleep(0.05)
            await response.write(b" ")
        request.transport.abort()
        return response

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
