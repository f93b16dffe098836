"""Everything that Dagster loads. A team can merge `defs` into its own definitions."""

import dagster as dg

from eval_pipeline.assets.partitions import comparison_partitions, run_ids
from eval_pipeline.assets.revisions import REVISIONS
from eval_pipeline.assets.verdicts import VERDICTS
from eval_pipeline.jobs.asset_jobs import ASSETS, compare_job, rescore_job, run_job
from eval_pipeline.jobs.executor import executor
from eval_pipeline.jobs.request_jobs import evalpipe_gate, evalpipe_import, evalpipe_start
from eval_pipeline.jobs.schedules import build_schedule
from eval_pipeline.resources.workspace import build_default_resources
from eval_pipeline.sensors.alerts import build_alerts_sensor
from eval_pipeline.sensors.labels import build_labels_sensor
from eval_pipeline.sensors.new_inputs import build_files_sensor, build_versions_sensor
from eval_pipeline.sensors.queue import build_queue_sensor
from eval_pipeline.settings import Settings, get_settings_path, read_settings

__all__ = ["REVISIONS", "VERDICTS", "build_definitions", "comparison_partitions", "defs", "run_ids"]


def build_definitions(settings: Settings) -> dg.Definitions:
    # Each sensor reads the settings at every tick, so what is declared later needs no reload.
    sensors = [
        build_queue_sensor,
        build_labels_sensor,
        build_files_sensor,
        build_versions_sensor,
        build_alerts_sensor,
    ]
    return dg.Definitions(
        assets=ASSETS,
        jobs=[run_job, rescore_job, compare_job, evalpipe_start, evalpipe_gate, evalpipe_import],
        schedules=[build_schedule(name, schedule) for name, schedule in settings.schedules.items()],
        sensors=[build(settings.sensors.interval) for build in sensors],
        resources=build_default_resources(),
        # For the asset graph's Materialize button. Without `celery`, a merging team keeps its executor.
        executor=executor if settings.celery else None,
    )


defs = build_definitions(read_settings(get_settings_path()))
