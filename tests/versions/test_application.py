"""examples/application on Banking77: each kind of regression is blocked, and other edits make no version."""

import csv
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

from tests.versions.support import commit_all, run_gate, run_git

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "application"
EXAMPLES_PER_INTENT = 3
# The test split has 40 consecutive rows for each of the 77 intents, so this selects 154 cases.
CASE_STRIDE = 20


def read_split(public_data, filename):
    with (public_data / "banking77" / filename).open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def write_banking_application(project, public_data, case_stride=CASE_STRIDE):
    """Copy the example, and replace its documents, options and cases with those of Banking77."""
    ignore = shutil.ignore_patterns("intents", "__pycache__", ".evalpipe")
    shutil.copytree(EXAMPLE_DIRECTORY, project.directory, ignore=ignore, dirs_exist_ok=True)
    messages_by_intent = defaultdict(list)
    for text, intent in read_split(public_data, "train.csv"):
        messages_by_intent[intent].append(" ".join(text.split()))
    for intent, messages in messages_by_intent.items():
        # Adjacent rows are near duplicates, so sample at a stride.
        examples = messages[:: len(messages) // EXAMPLES_PER_INTENT][:EXAMPLES_PER_INTENT]
        project.write(f"intents/{intent}.md", f"# {intent}\n\n" + "".join(f"- {text}\n" for text in examples))
    plan = yaml.safe_load((project.directory / "plan.yaml").read_text())
    plan["questions"]["intent"]["options"] = sorted(messages_by_intent)
    project.write("plan.yaml", plan)
    cases = [
        {"reference": f"B-{index}", "text": text, "expected.intent": intent}
        for index, (text, intent) in enumerate(read_split(public_data, "test.csv"))
    ]
    project.write("cases.csv", cases[::case_stride])
    project.write("src/router/unused.py", "RETRY_COUNT = 1\n")
    # An outdated document directory with half of the intents. config.toml does not name it.
    for path in sorted(project.directory.glob("intents/*.md"))[::2]:
        project.write(f"archive/{path.name}", path.read_text())


def replace_text(path, old_text, new_text):
    content = path.read_text()
    assert old_text in content
    path.write_text(content.replace(old_text, new_text))


def truncate_messages(root):
    path = root / "src/router/preprocessing.py"
    replace_text(path, "MAX_CHARACTERS = 1000", "MAX_CHARACTERS = 20")


def prepend_instructions(root):
    path = root / "templates/query.txt"
    instructions = "You route a bank's support tickets about cards, transfers and top-ups. Classify this one:"
    replace_text(path, "Customer:", instructions)


def select_outdated_documents(root):
    path = root / "config.toml"
    replace_text(path, 'document_directory = "intents"', 'document_directory = "archive"')


def remove_examples(root):
    for path in sorted(root.glob("intents/*.md"))[::3]:
        path.write_text(f"# {path.stem}\n")


# They edit a module, the template, the config and the documents, in that order.
REGRESSIONS = (truncate_messages, prepend_instructions, select_outdated_documents, remove_examples)


def get_versions(comparison):
    return comparison["run_a"]["version"], comparison["run_b"]["version"]


def get_run_version(project):
    return project.json("run", "plan.yaml", "cases.csv", "--reuse")["version"]


def assert_regression_blocked(comparison, candidate_version):
    assert (comparison["gate"], get_versions(comparison)) == ("block", (1, candidate_version))
    check = comparison["checks"]["intent"]
    assert check["rate_b"] < 0.6 and check["rate_a"] > 0.65


@pytest.fixture
def application(project, public_data):
    write_banking_application(project, public_data)
    commit_all(project)
    return project


def test_each_regression_is_blocked_and_other_edits_make_no_version(application):
    application.cli("publish", "plan.yaml", "--first")
    for version, apply_regression in enumerate(REGRESSIONS, start=2):
        apply_regression(application.directory)
        assert_regression_blocked(run_gate(application, code=4), version)
        assert_regression_blocked(run_gate(application, "--against-ref", "HEAD", code=4), version)
        run_git(application, "restore", ".")
        assert get_run_version(application) == 1

    application.write("README.md", "# Router\n")
    application.write("src/router/unused.py", "RETRY_COUNT = 2\n")
    application.write("archive/new_intent.md", "- An example\n")
    assert get_run_version(application) == 1
    assert application.json("plan", "show", "router")["versions"] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("baseline_arguments", [(), ("--against-ref", "HEAD")], ids=["live", "ref"])
def test_a_baseline_without_a_stored_run_uses_its_own_files(application, baseline_arguments):
    """Any one of the regressions would lower the baseline's rate if it read the working tree's file."""
    if not baseline_arguments:
        application.cli("publish", "plan.yaml", "--first")
    for apply_regression in REGRESSIONS:
        apply_regression(application.directory)
    assert_regression_blocked(run_gate(application, *baseline_arguments, code=4), candidate_version=2)
