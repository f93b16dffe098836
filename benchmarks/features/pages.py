"""The review app's pages over loopback, from sending to the last byte. The memory is the server's."""

import html
import re
import subprocess

import httpx

from benchmarks.features.project import Project
from benchmarks.features.timing import Timings
from benchmarks.processes import EVALPIPE


def _time(client: httpx.Client, pid: int, project: Project, timings: Timings) -> None:
    def time_page(feature: str, url: str, **headers: str) -> None:
        timings.call(feature, "web", lambda: client.get(url, headers=headers).raise_for_status(), pid)

    def time_label_fix(feature: str, url: str) -> None:
        """Time submitting the open case's form with another label, including the response page."""
        if not timings.wants(feature):
            return
        form = next(
            form for form in re.findall(r"(?s)<form.*?</form>", client.get(url).text) if "label.q1" in form
        )
        hidden_fields = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form)
        form_data = {name: html.unescape(value) for name, value in hidden_fields} | {
            "label.q1": next(project.labels)
        }
        action = form.split('action="')[1].split('"')[0]

        def submit_form() -> None:
            assert "Saved T-" in client.post(action, data=form_data).text

        timings.call(feature, "web", submit_form, pid)

    run_url, compare_url = f"/runs/{project.b}", f"/compare?a={project.a}&b={project.b}"
    case = re.findall(r"case=(\w{16})", client.get("/sets/cases/cases").text)[0]
    time_label_fix("label", f"{run_url}/rows?case={case}")
    time_page("show, after a fix", run_url)
    time_page("show", run_url)
    time_page("compare, after a fix", compare_url)
    time_page("compare, again", compare_url)
    time_page("status", "/")
    time_page("runs", "/sets/cases")
    time_page("trend", "/plans/bot")
    time_page("diagnose", f"{run_url}/diagnosis")
    time_page("cutoff", f"{run_url}/checks/q3")
    time_page("suspects", "/sets/cases/suspects")
    time_page("set show", "/sets/cases/cases")
    time_page("set history", "/sets/cases/revisions")
    time_page("a page of rows", f"{run_url}/rows")
    time_page("the last page of failed rows", f"{run_url}/rows?show=failed&page=1000000")
    time_page("rows searched", f"{run_url}/rows?q=abc")
    time_page("one row", f"{run_url}/rows?case={case}", **{"x-part": "panel"})


def time_pages(project: Project, timings: Timings) -> None:
    command = [EVALPIPE, "serve", "--no-dagster", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout is not None
            link = server.stdout.readline().split()[-1]
            origin = link.partition("/login")[0]
            with httpx.Client(
                base_url=origin,
                headers={"origin": origin},
                follow_redirects=True,
                trust_env=False,
                timeout=600,
            ) as client:
                client.get(link)
                _time(client, server.pid, project, timings)
        finally:
            server.terminate()
