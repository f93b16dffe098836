"""Reduced versions of the benchmarks in docs/suspects.md and docs/judges.md."""

import pytest

from benchmarks import judge_checks, suspect_labels


def test_injected_label_errors_rank_first_on_banking77(project, public_data):
    [injected_count] = suspect_labels.planted_in_top(
        public_data / "banking77", project.directory, [0], top=10, step=5
    )
    assert injected_count >= 9


def test_crowd_confirmed_errors_rank_first_on_imdb(project, public_data):
    imdb = suspect_labels.Imdb(public_data / "label-errors", project.directory, step=10)
    assert len(imdb.errors.intersection(imdb.ours()[:100])) >= 0.8 * len(imdb.errors) > 0


def test_llmbar_agreement_matches_published_values(project, public_data):
    agreement = judge_checks.llmbar(public_data / "llmbar", project.directory)
    assert agreement == {"as_given": (95, 100), "swapped": (96, 100)}


@pytest.mark.parametrize("judge", judge_checks.JUDGES)
def test_corrected_interval_covers_true_rate(judge):
    coverage, _ = judge_checks.coverage(judge, trials=2000, rows=1000, marks=100)
    assert 0.935 <= coverage <= 0.98
