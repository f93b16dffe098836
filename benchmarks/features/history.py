"""Adds history to the store in the working directory: copies of its only run, and label fixes."""

import shutil
import sys

import msgspec

from eval_pipeline.operations.test_sets import labels, sets
from eval_pipeline.operations.workspace import open_workspace
from eval_pipeline.store import files
from eval_pipeline.store.runs import records

copies, fixes = map(int, sys.argv[1:])
with open_workspace(print) as workspace:
    store, first = workspace.store, workspace.get_run("latest")
    for n in range(copies):
        copy = msgspec.structs.replace(first, id=f"bot-v1-{n:06x}", created=files.get_timestamp())
        shutil.copytree(records.get_run_directory(store, first.id), records.get_run_directory(store, copy.id))
        files.write_record(records.get_run_directory(store, copy.id) / "run.json", copy)
    for case in sets.show_set(workspace, "cases", fixes).first_cases:
        labels.fix_labels(
            workspace, "cases", case.reference, {"q3": "no" if case.labels["q3"] == "yes" else "yes"}
        )
