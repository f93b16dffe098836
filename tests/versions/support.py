"""Small applications that are right on every case in their `good` state, and wrong in their `bad` one."""

import subprocess
import textwrap

PLAN = {
    "name": "app",
    "target": {"kind": "python", "function": "bot:answer"},
    "metrics": {"correct": {"type": "exact_match"}},
}


def build_cases(count=24):
    return [
        {"reference": f"C-{index}", "text": f"case {index}", "expected": "good"} for index in range(count)
    ]


def write_files(project, files, state="good", directory="."):
    """Write each of `files`, with `state` in place of STATE."""
    for name, content in files.items():
        if callable(content):
            path = project.directory / directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            content(path, state)
        elif isinstance(content, str):
            project.write(f"{directory}/{name}", textwrap.dedent(content).replace("STATE", state))
        else:
            project.write(f"{directory}/{name}", content)


def write_application(project, files, state="good", directory="."):
    write_files(project, {"plan.yaml": PLAN, "cases.csv": build_cases()} | files, state, directory)


def run_git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    command = ["git", *identity, *arguments]
    return subprocess.run(
        command, cwd=project.directory, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_all(project):
    if not (project.directory / ".git").exists():
        run_git(project, "init", "--quiet")
    run_git(project, "add", "--all", "--", ".", ":!.evalpipe")
    run_git(project, "commit", "--quiet", "--message", "Change the application")
    return run_git(project, "rev-parse", "HEAD")


def run_gate(project, *arguments, code=4):
    return project.json("gate", "plan.yaml", "--set", "cases.csv", *arguments, code=code)


def get_rates(comparison):
    check = comparison["checks"]["correct"]
    return check["rate_a"], check["rate_b"]


def assert_blocks(comparison):
    assert comparison["gate"] == "block"
    assert get_rates(comparison) == (1, 0)


def save_plan(project):
    return project.json("plan", "save", "plan.yaml")["version"]


def find_stored_text(project, text):
    paths = filter(lambda path: path.is_file(), project.home.rglob("*"))
    return [str(path.relative_to(project.home)) for path in paths if text.encode() in path.read_bytes()]
