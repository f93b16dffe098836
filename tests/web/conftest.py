import shutil

import pytest

from tests.web.support import WebServerProcess


@pytest.fixture
def serve(project):
    """Return a function that starts `evalpipe serve` in the project, by default without Dagster."""
    servers = []

    def start_server(*, dagster=False):
        options = ("--dagster-port", 0) if dagster else ("--no-dagster",)
        servers.append(WebServerProcess(project.spawn("serve", "--port", 0, *options)))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the browser tests need `chromium` on PATH (apt-get install chromium)")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Yield a tab that fails the test on a script error, or if an injected script opens a dialog."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(90_000)
        tab, errors = context.new_page(), []
        tab.on("pageerror", errors.append)
        tab.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        yield tab
    assert not errors
