"""A team's own code location: one asset upstream of a test set, and one downstream of the gate."""

from pathlib import Path

import dagster as dg
import msgspec

import eval_pipeline
from eval_pipeline.definitions import REVISIONS, VERDICTS, comparison_partitions, run_ids


@dg.asset
def labelled_cases() -> dg.MaterializeResult[None]:
    """Stands for an export from your warehouse or labelling tool."""
    saved = eval_pipeline.import_set("cases", "cases.csv")
    return dg.MaterializeResult(metadata={"revision": saved.revision})


@dg.asset(deps=[VERDICTS], partitions_def=comparison_partitions)
def deploy(context: dg.AssetExecutionContext) -> None:
    """In a run with `verdicts`, Dagster skips this unless the blocking check `gate` passes."""
    _baseline, candidate = map(eval_pipeline.show, run_ids(context.partition_key))
    # The check speaks for one pair of runs. `publish` weighs every set and every earlier pair.
    result = eval_pipeline.publish(f"{candidate.plan}@{candidate.version}")
    if result.live != candidate.version:
        raise dg.Failure(" ".join([result.headline, *result.sentences]))
    # Stands for your rollout.
    Path("deployed.json").write_bytes(msgspec.json.encode(eval_pipeline.live_version(candidate.plan)))


def _after_our_export(spec: dg.AssetSpec) -> dg.AssetSpec:
    return spec.merge_attributes(deps=[labelled_cases]) if spec.key == REVISIONS else spec


# Dagster loads a module that has one Definitions object, so the other gets no name here.
defs = dg.Definitions.merge(
    eval_pipeline.definitions.defs.map_asset_specs(func=_after_our_export),
    dg.Definitions(
        assets=[labelled_cases, deploy], jobs=[dg.define_asset_job("gate_and_deploy", [VERDICTS, deploy.key])]
    ),
)
