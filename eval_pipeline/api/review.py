"""Review of labels, judges and the size of a set."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from eval_pipeline.analysis.diagnostics.judge_checks import JudgeAssessment
from eval_pipeline.analysis.test_sets.sample_size import SampleSizeAnalysis
from eval_pipeline.api.dataframes import NameOrPath, open_default_workspace, rows_to_dataframe
from eval_pipeline.operations.diagnostics import judges
from eval_pipeline.operations.test_sets import sample_size
from eval_pipeline.operations.test_sets import suspects as suspecting
from eval_pipeline.reports.diagnostics.judges import MarkImportResult
from eval_pipeline.reports.test_sets.suspects import KeepLabelResult, SuspectLabel
from eval_pipeline.statistics.agreement import DEFAULT_MARK_SAMPLE_SIZE

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["check_judge", "import_marks", "judge_sample", "keep", "mark", "set_size", "suspects"]


def suspects(name: str, *, check: str | None = None, limit: int | None = None) -> DataFrame:
    """Return the visible labels that are probably wrong, most suspect first. No model is called."""
    with open_default_workspace() as workspace:
        result = suspecting.find_suspects(workspace, name, check=check, limit=limit)
        for note in result.notes:
            workspace.notify(note)
    return rows_to_dataframe(map(msgspec.structs.astuple, result.suspects), SuspectLabel.__struct_fields__)


def keep(name: str, reference: str, check: str) -> KeepLabelResult:
    """Confirm a label as correct, so that `suspects` no longer reports it."""
    with open_default_workspace() as workspace:
        return suspecting.confirm_label(workspace, name, reference, check)


def judge_sample(run: str, *, check: str | None = None, size: int = DEFAULT_MARK_SAMPLE_SIZE) -> DataFrame:
    """Return a random sample of unmarked rows, without the judge's verdicts. Mark them in order."""
    with open_default_workspace() as workspace:
        sample = judges.draw_sample(workspace, run, check, size)
    return rows_to_dataframe(sample.rows, list(sample.columns))


def mark(
    run: str, reference: str, value: str, *, check: str | None = None, repeat: int = 1
) -> MarkImportResult:
    """Mark one judged row. `value` is pass, fail or skip."""
    with open_default_workspace() as workspace:
        return judges.mark_row(workspace, run, check, reference, value, repeat=repeat)


def import_marks(run: str, file: NameOrPath, *, check: str | None = None) -> MarkImportResult:
    """Import marks from `file`, which has the columns `reference` and `mark`."""
    with open_default_workspace() as workspace:
        return judges.import_marks(workspace, run, Path(file), check)


def check_judge(run: str, *, check: str | None = None) -> JudgeAssessment:
    """Return the judge's agreement with the marks, and the pass rate corrected for its errors."""
    with open_default_workspace() as workspace:
        return judges.check_judge(workspace, run, check)


def set_size(
    name: str,
    *,
    change: float | None = None,
    flip_rate: float | None = None,
    between: tuple[str, str] | None = None,
) -> SampleSizeAnalysis:
    """Return the smallest change detectable with 80% power, and the case count needed for `change`."""
    with open_default_workspace() as workspace:
        return sample_size.estimate_set_size(
            workspace, name, change=change, flip_rate=flip_rate, between=between
        )
