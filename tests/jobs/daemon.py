"""`dagster dev` on a project's store, and the GraphQL calls that its UI makes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.project import wait_until

WORKSPACE = Path(__file__).parents[2] / "workspace.yaml"
_REPOSITORY = {"repositoryLocationName": "eval_pipeline", "repositoryName": "__repository__"}


class DagsterDevServer:
    def __init__(self, project, port=None, instance="dagster"):
        with socket.create_server(("127.0.0.1", port or 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=120)
        with (project.directory / "dagster.log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "dagster", "dev", "-w", WORKSPACE, "-h", "127.0.0.1", "-p", str(port)],
                cwd=project.directory,
                env=os.environ | {"DAGSTER_HOME": str(project.home / instance)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_up(self):
        def is_ready():
            assert self._process.poll() is None, "dagster dev stopped"
            with contextlib.suppress(httpx.TransportError):
                return self._client.get("/server_info").is_success

        wait_until(is_ready, 300)

    def _mutate(self, name, arguments, signature, **variables):
        fields = "__typename ... on Error { message }"
        if name.startswith("launch"):
            fields += " ... on LaunchRunSuccess { run { id } }"
        query = f"mutation({signature}) {{ result: {name}({arguments}) {{ {fields} }} }}"
        reply = self._client.post("/graphql", json={"query": query, "variables": variables}).json()
        assert reply["data"]["result"]["__typename"].endswith("Success"), reply
        return reply["data"]["result"].get("run", {}).get("id")

    def _launch(self, selector, **extra_params):
        params = {"selector": _REPOSITORY | selector, **extra_params}
        return self._mutate("launchRun", "executionParams: $p", "$p: ExecutionParams!", p=params)

    def launch(self, job, ops):
        """Launch `job` as the Launchpad does."""
        config = {"ops": {op: {"config": values} for op, values in ops.items()}}
        return self._launch({"jobName": job}, runConfigData=config)

    def materialise(self, partition, *assets):
        """Materialise `assets` as the asset graph's button does."""
        selector = {
            "jobName": "__ASSET_JOB",
            "assetSelection": [{"path": ["evalpipe", baseline]} for baseline in assets],
        }
        tags = [{"key": "dagster/partition", "value": partition}]
        return self._launch(selector, executionMetadata={"tags": tags})

    def reexecute(self, run_id, strategy="ALL_STEPS"):
        params = {"parentRunId": run_id, "strategy": strategy}
        return self._mutate(
            "launchRunReexecution", "reexecutionParams: $p", "$p: ReexecutionParams!", p=params
        )

    def terminate(self, run_id):
        self._mutate("terminateRun", "runId: $id", "$id: String!", id=run_id)

    def close(self):
        self._client.close()
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
