import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from eval_pipeline.plans.messages import Message
from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.target_specs import TargetSpec
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.targets.factory import open_target
from eval_pipeline.targets.protocol import CallError, TargetRequest

API_KEY = "tk-live/9f8e+7d6c5b4a39281706"
parse_target_spec = TypeAdapter(TargetSpec).validate_python
parse_questions = TypeAdapter(dict[str, Question]).validate_python
TEAM_QUESTIONS = parse_questions({"team": {"type": "choice", "options": ["billing", "technical", "sales"]}})
URGENT_QUESTIONS = parse_questions({"urgent": {"type": "yes_no"}})
SCHEMA = {"type": "object", "properties": {"team": {"type": "string"}}, "required": ["team"]}


def build_request(text="Hello", **parts):
    return TargetRequest(
        **{"reference": "T-1", "fields": {"text": text}, "messages": [Message("user", text)]} | parts
    )


def open_test_session(spec, directory):
    return contextlib.closing(Session(directory, {"answering": list(spec.functions)}))


def check_target(spec, questions, directory):
    with open_test_session(spec, directory) as session:
        open_target(spec, questions, session)


@contextlib.asynccontextmanager
async def open_test_target(spec, questions=None, directory=Path()):
    with open_test_session(parse_target_spec(spec), directory) as session:
        target = open_target(parse_target_spec(spec), questions or {}, session)
        try:
            yield target
        finally:
            await target.aclose()


def call_target(spec, case=None, questions=None, directory=Path()):
    async def send_once():
        async with open_test_target(spec, questions, directory) as target, asyncio.timeout(20):
            return await target.send_request(case, target.prepare_request(case))

    case = case or build_request()
    return asyncio.run(send_once())


def capture_call_error(*args, **kwargs):
    with pytest.raises(CallError) as exc_info:
        call_target(*args, **kwargs)
    return exc_info.value


def build_completion_body(content="Hi", finish_reason="stop", logprobs=None, **message):
    choice = {
        "message": {"content": content, **message},
        "finish_reason": finish_reason,
        "logprobs": logprobs,
    }
    return {"model": "served", "choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}


class StubRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            method=self.command, path=self.path, headers=self.headers, body=json.loads(body or "0")
        )
        self.server.seen.append(request)
        status, body, headers = self.server.respond(request)
        with contextlib.suppress(OSError):
            if status is not None:
                body = body.encode() if isinstance(body, str) else body
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in ({"Content-Length": len(body), "Connection": "close"} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_CONNECT = do_POST

    def log_message(self, *args):
        pass


class StubHttpServer(ThreadingHTTPServer):
    """A loopback server. `respond` gives a status, body and headers; with no status the body is sent raw."""

    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), StubRequestHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen = []
        self.reply(build_completion_body())
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def reply(self, body, status=200, headers=None):
        self.respond = lambda request: (status, body, headers or {})

    def openai(self, **settings):
        return {"kind": "openai", "base_url": f"{self.url}/v1", "model": "m"} | settings

    def anthropic(self, **settings):
        return {"kind": "anthropic", "base_url": self.url, "model": "m"} | settings

    def http(self, **settings):
        return {"kind": "http", "url": f"{self.url}/ask"} | settings

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()
