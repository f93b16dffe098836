import asyncio
import base64
import shutil
import ssl
import subprocess
import threading

import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.targets.protocol import ErrorKind
from tests.targets.support import (
    StubHttpServer,
    build_completion_body,
    build_request,
    call_target,
    capture_call_error,
    open_test_target,
)


@pytest.fixture
def tls_server(server, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with StubHttpServer(context) as stub_server:
        yield stub_server


def test_certificates_come_from_the_environment(tls_server, tmp_path, monkeypatch):
    error = capture_call_error(tls_server.openai())
    assert error.fault is ErrorKind.FATAL and "SSL_CERT_FILE" in error.summary
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    assert call_target(tls_server.openai()).output == "Hi"


def test_only_https_loads_certificates(server, tls_server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    assert call_target(server.openai()).output == "Hi"
    with pytest.raises(InputError, match=r"missing\.pem"):
        call_target(tls_server.openai())


def test_http_proxy_is_used_unless_no_proxy_matches(server, monkeypatch):
    with StubHttpServer() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:pass@"))
        call_target(server.openai())
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        call_target(server.openai())
    [proxied], [direct] = proxy.seen, server.seen
    assert proxied.path == f"{server.url}/v1/chat/completions"
    assert proxied.headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:pass").decode()
    assert "Proxy-Authorization" not in direct.headers


def test_https_asks_the_proxy_for_a_tunnel(server, tls_server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", server.url)
    server.reply("", 407)
    assert capture_call_error(tls_server.openai(api_key_env="TEST_KEY")).fault is ErrorKind.FATAL
    [request] = server.seen
    assert request.method == "CONNECT" and "Authorization" not in request.headers


def test_a_socks_proxy_is_refused(server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http://", "socks5://me:hunter2@"))
    with pytest.raises(InputError, match="NO_PROXY") as exc_info:
        call_target(server.openai())
    assert "hunter2" not in str(exc_info.value)


def test_connection_pool_is_unbounded(server):
    barrier = threading.Barrier(130, timeout=20)
    server.respond = lambda request: (barrier.wait(), (200, build_completion_body(), {}))[1]

    async def send_concurrently():
        async with open_test_target(server.openai()) as target:
            prepared = target.prepare_request(build_request())
            return await asyncio.gather(
                *(target.send_request(build_request(), prepared) for _ in range(barrier.parties))
            )

    assert len(asyncio.run(send_concurrently())) == barrier.parties


def test_the_callers_timeout_is_not_swallowed(server):
    release = threading.Event()
    server.respond = lambda request: (release.wait(20), (200, build_completion_body(), {}))[1]

    async def hang_then_answer():
        async with open_test_target(server.openai()) as target:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05):
                    await target.send_request(build_request(), target.prepare_request(build_request()))
            release.set()
            return await target.send_request(build_request(), target.prepare_request(build_request()))

    assert asyncio.run(hang_then_answer()).output == "Hi"
