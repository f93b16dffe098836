import pytest

from tests.project import TEAM_QUESTION


@pytest.fixture
def recorded_runner(project):
    """Return a function that runs `outputs`, keyed by reference, as a new plan version."""
    runs = []

    def run_outputs(outputs, *flags, questions=None, code=0):
        file = f"answers-{len(runs)}.jsonl"
        project.write(
            file, [{"reference": reference, "output": output} for reference, output in outputs.items()]
        )
        plan = {"name": "support", "target": {"kind": "recorded", "file": file}}
        project.write("plan.yaml", plan | {"questions": questions or {"team": TEAM_QUESTION}})
        runs.append(project.json("run", "plan.yaml", "tickets", *flags, code=code))
        return runs[-1]

    return run_outputs
