"""The first attempt of a run with early stopping: runs cases in stages until the gate is decided."""

import dataclasses

from eval_pipeline.operations.gate.early_evidence import STOPPED_EARLY, evaluate_early_stop
from eval_pipeline.operations.gate.run_comparison import get_paired_contexts
from eval_pipeline.operations.runs import run_state
from eval_pipeline.operations.runs.job_steps import StepContext
from eval_pipeline.operations.runs.rescoring import rescore_run
from eval_pipeline.runtime.sessions import open_session
from eval_pipeline.store import events
from eval_pipeline.store.runs import attempts, records


def run_until_decided(step: StepContext) -> None:
    """Raise `RunStopped` once the gate is decided. Return if the decision needs the complete run."""
    workspace, store, run = step.workspace, step.workspace.store, step.run_context.run
    # A resume is a request for the whole run.
    baseline = (
        records.find_run(store, run.early_against) if run.early_against and step.attempt.number == 1 else None
    )
    if baseline is None:
        return
    batches = step.prepare_batches()
    baseline_context, candidate_context = get_paired_contexts(workspace, baseline, run)
    # The stages share their workers, so that each does not import the application again.
    with open_session(store, step.run_context.version):
        while True:
            with store.open_database() as db:
                decision = evaluate_early_stop(workspace, db, baseline_context, candidate_context)
                if decision.next_cases is None:
                    break
                stage = dataclasses.replace(step, case_filter_sql=decision.next_cases)
                if not sum(stage.process_batch(batch).done for batch in batches):
                    break
    progress = attempts.get_run_control(store, run).read_progress()
    if decision.is_decided and progress.done < progress.total:
        run_state.stop_early(store, run, STOPPED_EARLY)
        # The sensor materialises a verdict only for runs that have been scored.
        rescore_run(workspace, run)
        events.record_activity(store)
        raise run_state.RunStopped(STOPPED_EARLY)
