"""`init` and `demo`: the bundled samples."""

import shutil
from importlib.resources import files
from pathlib import Path

from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.operations.drafts import read_draft
from eval_pipeline.operations.gate.run_comparison import compute_comparison
from eval_pipeline.operations.runs import preflight
from eval_pipeline.operations.runs.lifecycle import start_run, validate_and_save_inputs
from eval_pipeline.operations.runs.run_options import RunOptions
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.store.plans import versions
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.test_sets.reading import ReadOptions

STARTER_SAMPLES = ("starter", "red_team")
_SAMPLES_DIRECTORY = Path(str(files("eval_pipeline.samples")))


def init_project(directory: Path, sample: str = "starter") -> list[Path]:
    if sample not in STARTER_SAMPLES:
        raise InputError(
            f"There is no sample {sample!r}. {format_suggestion(sample, STARTER_SAMPLES, 'samples')}"
        )
    sources = sorted(path for path in (_SAMPLES_DIRECTORY / sample).iterdir() if path.is_file())
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Name a folder.")
    for source in sources:
        if (directory / source.name).exists():
            raise InputError(
                f"{directory / source.name} exists, and nothing was written. Name another folder."
            )
    directory.mkdir(parents=True, exist_ok=True)
    return [Path(shutil.copyfile(source, directory / source.name)) for source in sources]


def get_demo_directory(workspace: Workspace) -> Path:
    return workspace.store.home / "demo"


def run_demo(workspace: Workspace, launcher: JobLauncher) -> Comparison:
    store, directory = workspace.store, get_demo_directory(workspace)
    has_name_conflict = "tickets" in revisions.list_set_names(store) or "support" in versions.list_plan_names(
        store
    )
    if has_name_conflict and not directory.exists():
        raise InputError(
            f"The demo saves the set 'tickets' and the plan 'support', and {store.home} has one of your own "
            "by that name. Run it elsewhere: `EVALPIPE_HOME=demo-store evalpipe demo`."
        )
    store.ensure_created()
    shutil.copytree(_SAMPLES_DIRECTORY / "demo", directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    workspace.notify(
        "The demo's tickets are model-written and model-labelled. The model is a 23 MB sentence encoder."
    )
    drafts = [read_draft(workspace, directory / f"support-v{number}.yaml") for number in (1, 2)]
    for draft in drafts:
        preflight.check_version(workspace, draft)
    # A second demo must not replace what the user has imported since the first.
    test_set = "tickets" if "tickets" in revisions.list_set_names(store) else str(directory / "tickets.csv")
    saved, revision = validate_and_save_inputs(workspace, drafts, test_set, ReadOptions())
    baseline, candidate = (
        start_run(workspace, launcher, version, revision, RunOptions(batch_size=110)) for version in saved
    )
    launcher.execute_comparison(baseline, candidate)
    return compute_comparison(workspace, baseline, candidate)
