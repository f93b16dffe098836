"""Summary statistics, options, calibration and cutoffs, against independent calculations."""

import csv
import random
from statistics import fmean, variance

import pytest
from scipy.stats import binomtest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import precision_recall_fscore_support
from sklearn.naive_bayes import MultinomialNB

import eval_pipeline
from tests.diagnostics.support import URGENT_QUESTION, run_recorded
from tests.project import TEAM_QUESTION, build_tickets, get_team, get_wrong_team


def approximate_wilson_interval(correct, scored):
    return pytest.approx(tuple(binomtest(correct, scored).proportion_ci(method="wilson")))


def test_precision_recall_and_f1_agree_with_scikit_learn_on_banking77(project, public_data):
    train, test = (
        list(csv.DictReader((public_data / "banking77" / name).read_text().splitlines(keepends=True)))
        for name in ("train.csv", "test.csv")
    )
    options = sorted({row["category"] for row in test})
    # One option is never answered, so its precision is undefined.
    train = [row for row in train if row["category"] != options[0]]
    vectorizer = CountVectorizer().fit(row["text"] for row in train)
    model = MultinomialNB().fit(
        vectorizer.transform(r["text"] for r in train), [r["category"] for r in train]
    )
    answers = model.predict(vectorizer.transform(row["text"] for row in test)).tolist()
    cases = [
        {"reference": str(index), "text": r["text"], "expected": r["category"]}
        for index, r in enumerate(test)
    ]
    questions = {"intent": {"type": "choice", "options": options}}
    run = run_recorded(project, cases, [{"intent": answer} for answer in answers], questions=questions)

    visible_cases = list(map(int, project.list_visible_references()))
    expected = precision_recall_fscore_support(
        [test[index]["category"] for index in visible_cases],
        [answers[index] for index in visible_cases],
        labels=options,
        zero_division=float("nan"),
    )
    result = eval_pipeline.option_figures(run["run"])
    assert list(result["option"]) == options
    for column, values in zip(("precision", "recall", "f1", "labelled"), expected, strict=True):
        assert list(result[column]) == pytest.approx(list(values), nan_ok=True, abs=1e-12)
    assert run["checks"]["intent"]["options"][options[0]]["precision"] is None
    assert "The 12 of 77 options" in project.cli("show", "latest").out


def test_pass_rate_is_the_mean_over_checks_and_excludes_errors(project):
    cases = build_tickets(41)
    for case in cases:
        case["expected.urgent"] = "yes"
    outputs = [
        {"team": get_team(index) if index % 4 else get_wrong_team(index), "urgent": index % 2 == 1}
        for index in range(40)
    ]
    run = run_recorded(
        project, cases, [*outputs, None], questions={"team": TEAM_QUESTION, "urgent": URGENT_QUESTION}
    )

    assert run["pass_rate"] == pytest.approx(fmean([0.75, 0.5]))
    assert run["every_check"] == {
        "scored": 40,
        "right": 20,
        "rate": 0.5,
        "range": approximate_wilson_interval(20, 40),
    }
    assert run["checks"]["team"]["range"] == approximate_wilson_interval(30, 40)
    # The two checks miss the same cases, so the interval is wider than 80 separate results would give.
    spread = variance([fmean([index % 4 > 0, index % 2]) for index in range(40)]) * 39 / 40
    low, high = run["pass_range"]
    assert high - low == pytest.approx(2 * 1.96 * (spread / 40) ** 0.5, rel=0.05)
    assert "50% (20 of 40) pass every check; 1 failed call." in project.cli("show", "latest").out


def test_identical_repeats_do_not_narrow_the_confidence_interval(project):
    outputs = [{"team": get_team(index) if index % 4 else get_wrong_team(index)} for index in range(40)]
    run = run_recorded(project, build_tickets(40), outputs, "--repeats", 5)
    assert run["checks"]["team"]["scored"] == 200
    assert run["checks"]["team"]["range"] == run["pass_range"] == approximate_wilson_interval(30, 40)


def test_trial_cutoff_and_calibration_do_not_modify_the_lens(project):
    rng = random.Random(1)
    probabilities = [round(rng.random(), 2) for _ in range(45)] + [0.7, 0.3]
    labels = [rng.random() < probability for probability in probabilities]
    cases = [
        {"reference": f"T-{index}", "text": f"t{index}", "expected": label}
        for index, label in enumerate(labels)
    ]
    run = run_recorded(
        project, cases, [{"urgent": p} for p in probabilities], questions={"urgent": URGENT_QUESTION}
    )

    result = project.json("cutoff", "latest", "urgent", "--yes-at", 0.7, "--no-at", 0.3)
    decided = [(p >= 0.7, label) for p, label in zip(probabilities, labels, strict=True) if not 0.3 < p < 0.7]
    predictions, truth = zip(*decided, strict=True)
    expected = precision_recall_fscore_support(truth, predictions, average="binary")[:3]
    assert [result["trial"]["yes"][name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert result["trial"]["unsure"] == 47 - len(decided) == sum(p["right"] is None for p in result["points"])
    assert result["lens"]["yes"] == run["checks"]["urgent"]["options"]["yes"]
    assert project.json("show", "latest")["checks"] == run["checks"]

    detail = project.json("diagnose", "latest", "--check", "urgent", "--no-themes")["detail"]
    bin_errors = [0.0] * 10
    for probability, label in zip(probabilities, labels, strict=True):
        bin_errors[min(round(probability * 100) // 10, 9)] += label - probability
    assert detail["calibration_error"] == pytest.approx(sum(map(abs, bin_errors)) / 47)

    for bad in (["--yes-at", 2], ["--no-at", 0.9], ["--yes-at", "nan"]):
        assert "Give cutoffs from 0 to 1" in project.cli("cutoff", "latest", "urgent", *bad, code=2).err
    assert "Did you mean 'urgent'?" in project.cli("cutoff", "latest", "urgnt", code=2).err


def test_exports_name_each_case_and_keep_formulas_as_text(project):
    cases = [{"reference": "=A1", "text": "=1+1", "score": "@cmd", "expected": "billing"}]
    run_recorded(project, cases, ["=HYPERLINK(1)"])
    (row,) = csv.DictReader(project.cli("export", "latest", "--misses").out.splitlines())
    assert (row["reference"], row["text"], row["field.score"]) == ("'=A1", "'=1+1", "'@cmd")
    assert (row["output"], row["right"], len(row["case_id"])) == ("'=HYPERLINK(1)", "false", 16)
    assert project.cli("sql", "SELECT reference FROM results", "--format", "csv").out == "reference\n'=A1\n"
