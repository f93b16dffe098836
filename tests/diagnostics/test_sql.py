"""`sql` gives the scorer's results, and nothing but its views."""

import eval_pipeline
from tests.diagnostics.support import run_recorded
from tests.project import build_tickets, get_team, get_wrong_team


def test_views_return_visible_results_for_every_query_form(project):
    assert project.json("sql", "SELECT count(*) AS n FROM results") == [{"n": 0}]
    baseline, candidate = (
        run_recorded(
            project,
            build_tickets(100),
            [get_wrong_team(index) if index % step == 0 else get_team(index) for index in range(100)],
        )
        for step in (2, 5)
    )
    scored = baseline["checks"]["team"]["scored"]
    baseline_correct, candidate_correct = (run["checks"]["team"]["right"] for run in (baseline, candidate))
    for query, expected in {
        f"SELECT sum(score) FROM results WHERE run = '{baseline['run']}'": baseline_correct,
        f"SELECT sum(score) FROM results WHERE run != '{baseline['run']}'": candidate_correct,
        "SELECT count(*) FROM results WHERE is_right": baseline_correct + candidate_correct,
        "SELECT sum(COLUMNS('^sco')) FROM query_table('res' || 'ults')": baseline_correct + candidate_correct,
        "SELECT count(*) FROM results r WHERE to_json(r) LIKE '%ticket%'": 2 * scored,
        "SELECT count(*) FROM answers JOIN cases USING (case_id) WHERE cases.labels['team'] != ''": 2
        * scored,
        "SELECT right_cases FROM checks JOIN runs USING (run) WHERE version = 2;": candidate_correct,
        "SELECT max(team) FROM (PIVOT results ON check_id USING sum(score) GROUP BY run)": candidate_correct,
        "SELECT sum(holdout_scored) FROM checks": 2 * baseline["held_out"],
    }.items():
        assert eval_pipeline.sql(query).iloc[0, 0] == expected, query

    mixed_types_query = (
        "SELECT 1.5 AS a, 2 AS a, 'nan'::DOUBLE AS b, [1] AS c, {'x': 1} AS d, DATE '2020-01-02' AS e"
    )
    assert project.json("sql", mixed_types_query) == [
        {"a": 1.5, "a_1": 2, "b": None, "c": [1], "d": {"x": 1}, "e": "2020-01-02"}
    ]
    assert "is_right" in project.cli("sql", "DESCRIBE results").out
    assert "first 200 rows" in project.cli("sql", "FROM range(201)").out
    assert "The views are" in project.cli("sql", "SELECT nothing FROM runs", code=2).err


def test_a_query_cannot_read_or_write_a_file(project):
    run_recorded(project, build_tickets(3), ["sales"] * 3)
    for query in (
        f"FROM '{project.home}/sets/tickets/files/cases*.parquet'",
        f"FROM glob('{project.home}/**')",
        "FROM read_text('tickets.jsonl')",
        "FROM 'tickets.jsonl'",
        "FROM query('FROM read_json(''tickets.jsonl'')')",
        "SET enable_external_access = true",
        "SELECT 1; SET enable_external_access = true",
        "COPY runs TO 'out.csv'",
        "ATTACH 'out.db'",
        "",
    ):
        assert project.cli("sql", query, code=2).out == ""
    assert not list(project.directory.glob("out.*"))
    definitions = project.cli(
        "sql", "SELECT sql FROM duckdb_views(), results WHERE NOT internal", "--json"
    ).out
    assert "read_parquet" in definitions and str(project.home) not in definitions
