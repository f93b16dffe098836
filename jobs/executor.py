"""Dagster's default executor, except that batches go to Celery workers if the settings say so."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from eval_pipeline.assets.answers import answer_batch, open_batches
from eval_pipeline.resources.dagster_internals import (
    ExecutionPlan,
    PlanOrchestrationContext,
    RetryMode,
    create_executor,
    get_op_names,
    get_resource_config,
)
from eval_pipeline.resources.workspace import RESOURCE_KEY
from eval_pipeline.settings import get_settings_path, read_settings

_DEFAULT_EXECUTOR = dg.multi_or_in_process_executor


class _DispatchingExecutor(dg.Executor):
    def __init__(self, default: dg.Executor) -> None:
        self._default = default

    @property
    def retries(self) -> RetryMode:
        return self._default.retries

    @property
    def step_dependency_config(self) -> Any:
        return self._default.step_dependency_config

    def execute(
        self, plan_context: PlanOrchestrationContext, execution_plan: ExecutionPlan
    ) -> Iterator[dg.DagsterEvent]:
        if get_op_names(plan_context, execution_plan) & {open_batches.name, answer_batch.name}:
            config = get_resource_config(plan_context, RESOURCE_KEY)
            home, settings = (Path(config[key]) if config.get(key) else None for key in ("home", "settings"))
            if read_settings(settings or get_settings_path()).celery:
                from eval_pipeline.jobs import celery_dispatcher

                return celery_dispatcher.execute_on_celery(plan_context, execution_plan, home, settings)
        return self._default.execute(plan_context, execution_plan)


@dg.executor("evalpipe", _DEFAULT_EXECUTOR.config_schema.as_field(), _DEFAULT_EXECUTOR.get_requirements)
def executor(context: dg.InitExecutorContext) -> dg.Executor:
    return _DispatchingExecutor(create_executor(_DEFAULT_EXECUTOR, context))
