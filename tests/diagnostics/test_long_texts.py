"""Long cases are read in smaller batches, which must lose and repeat none."""

from tests.diagnostics.support import run_recorded
from tests.project import build_tickets, get_team, get_wrong_team


def test_long_cases_are_sliced_and_exported_without_loss(project):
    rows = [
        row | {"text": f"{row['text']} {'word ' * 300}".strip(), "channel": ("mail", "chat")[index % 2]}
        for index, row in enumerate(build_tickets(40))
    ]
    run = run_recorded(
        project, rows, [get_wrong_team(index) if index % 2 else get_team(index) for index in range(40)]
    )["run"]
    exported = project.json("export", run)
    assert [(row["reference"], row["text"]) for row in exported] == [
        (r["reference"], r["text"]) for r in rows
    ]
    slices = project.json("diagnose", run, "--by", "channel", "--no-themes")["bottlenecks"]["slices"]
    slice_counts = [(part["value"], part["cases"], part["checks"][0]["misses"]) for part in slices]
    assert slice_counts == [("chat", 20, 20), ("mail", 20, 0)]
