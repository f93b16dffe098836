"""Sends alerts to the webhook."""

import dagster as dg

from eval_pipeline.operations.monitoring.alerts import compute_alerts_fingerprint, send_alerts
from eval_pipeline.resources.workspace import WorkspaceResource


def build_alerts_sensor(interval: int) -> dg.SensorDefinition:
    @dg.sensor(
        name="evalpipe_alerts",
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def evalpipe_alerts(context: dg.SensorEvaluationContext, evalpipe: WorkspaceResource) -> dg.SensorResult:
        """Sends each event of `evalpipe status` to the webhook, once."""
        with evalpipe.open_workspace(context.log.info) as workspace:
            if workspace.settings.webhook is None:
                return dg.SensorResult(skip_reason=f"{workspace.settings_file} declares no webhook.")
            fingerprint = compute_alerts_fingerprint(workspace)
            sent_events = send_alerts(workspace) if fingerprint != context.cursor else []
        return dg.SensorResult(skip_reason=f"Events sent: {len(sent_events)}.", cursor=fingerprint)

    return evalpipe_alerts
