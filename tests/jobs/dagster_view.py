"""What a Dagster instance shows, and the sensors and schedules evaluated on it without a daemon."""

import dagster as dg
from dagster._core.definitions.partitions.context import partition_loading_context

from eval_pipeline.definitions import build_definitions
from eval_pipeline.settings import read_settings


def get_asset_key(name):
    return dg.AssetKey(["evalpipe", name])


def build_partition_key(*runs):
    """Return the partition key of one or two `runs`, each the JSON output of `show`."""
    return "~".join(f"{run['set']}@{run['revision']}~{run['run']}" for run in runs)


class DagsterView:
    def __init__(self, project):
        self.project, self._cursors = project, {}
        self.instance = dg.DagsterInstance.from_config(str(project.home / "dagster"))

    @property
    def defs(self):
        return build_definitions(read_settings(self.project.directory / "evalpipe.yaml"))

    def materialised(self, name, key):
        """Return the metadata of each materialisation, newest first."""
        records_filter = dg.AssetRecordsFilter(get_asset_key(name), asset_partitions=[key])
        records = self.instance.fetch_materializations(records_filter, limit=100).records
        return [{k: v.value for k, v in r.asset_materialization.metadata.items()} for r in records]

    def gate_checks(self):
        """Return whether each evaluation of the gate passed, newest first."""
        key = dg.AssetCheckKey(get_asset_key("verdicts"), "gate")
        records = self.instance.event_log_storage.get_asset_check_execution_history(key, limit=100)
        return [r.status.value == "SUCCEEDED" for r in records if r.status.value != "PLANNED"]

    def runs(self, job, **filters):
        return self.instance.get_runs(dg.RunsFilter(job_name=job, **filters))

    def tick(self, name):
        """Evaluate the sensor or schedule `name` once. Return (job, request) pairs."""
        defs = self.defs
        context_options = {"instance": self.instance, "resources": defs.resources}
        if name.startswith("evalpipe_"):
            definition = defs.resolve_sensor_def(name)
            context = dg.build_sensor_context(
                cursor=self._cursors.get(name), definitions=defs, **context_options
            )
        else:
            definition, context = (
                defs.resolve_schedule_def(name),
                dg.build_schedule_context(**context_options),
            )
        with context, partition_loading_context(dynamic_partitions_store=self.instance):
            result = definition.evaluate_tick(context)
        self._cursors[name], self.skipped = getattr(result, "cursor", None), result.skip_message
        return [(defs.resolve_job_def(r.job_name or definition.job_name), r) for r in result.run_requests]

    def execute(self, job, request):
        """Execute `request` as the daemon would, but in this process."""
        config = {**request.run_config, "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
        return job.execute_in_process(
            config, self.instance, request.partition_key, raise_on_error=False, tags=request.tags
        )

    def evaluate_and_execute(self, name):
        """Evaluate `name` and execute its requests. Return (job name, success) pairs."""
        return [(job.name, self.execute(job, request).success) for job, request in self.tick(name)]
