"""Per-option precision and recall, and confusion tables."""

from collections.abc import Iterable
from statistics import fmean

from eval_pipeline.analysis.runs.counts import CheckCounts, ConfusionCell, OptionStatistics
from eval_pipeline.plans.questions import YES
from eval_pipeline.reports.formats.blocks import Cell, HeatmapCell, TableBlock, Tone
from eval_pipeline.reports.formats.charts import build_bar_cell
from eval_pipeline.reports.formats.formatting import format_percent, share

# Above this count, only the weakest options are displayed, unless `every_option` is true.
MAX_DISPLAYED_OPTIONS = 12
# With more options than this, a confusion table is a list of its largest cells.
_MAX_MATRIX_OPTIONS = 8
OPTION_COLUMNS = ("Precision", "Recall", "F1")
NO_ANSWER_TEXT = "no valid answer"
PRECISION_RECALL_NOTE = (
    "Precision: of the cases given this answer, how many were right. "
    "Recall: of the cases with this label, how many were found. F1 balances the two."
)


def get_used_options(check: CheckCounts) -> dict[str, OptionStatistics]:
    return {name: option for name, option in check.options.items() if option.labelled or option.answered}


def build_option_cells(option: OptionStatistics) -> list[Cell]:
    f1 = "–" if option.f1 is None else f"{option.f1:.2f}"
    return [share(option.right, option.answered), share(option.right, option.labelled), f1]


def _build_table(heading: str, options: Iterable[tuple[str, OptionStatistics]], title: str) -> TableBlock:
    rows: list[list[Cell]] = [
        [name, *build_option_cells(option), build_bar_cell(option.f1)] for name, option in options
    ]
    return TableBlock([heading, *OPTION_COLUMNS, "0 to 1"], rows, title, OPTION_COLUMNS)


def build_options_table(check: CheckCounts, *, every_option: bool = False) -> TableBlock:
    options, title = list(get_used_options(check).items()), ""
    if len(options) > MAX_DISPLAYED_OPTIONS:
        options.sort(key=lambda entry: entry[1].right - entry[1].labelled)
        prefix = "All" if every_option else f"The {MAX_DISPLAYED_OPTIONS} of"
        mean = fmean(option.f1 or 0 for _, option in options)
        order = ", most misses first" if every_option else " with the most misses"
        title = f"{prefix} {len(options)} options{order} (mean F1 of all: {mean:.2f})"
    return _build_table(check.title, options if every_option else options[:MAX_DISPLAYED_OPTIONS], title)


def build_yes_no_table(checks: Iterable[CheckCounts]) -> TableBlock:
    """Build one table of the yes options of `checks`. With few yes cases, accuracy hides low recall."""
    options = sorted(
        ((check.title, check.options[YES]) for check in checks), key=lambda entry: entry[1].f1 or 0
    )
    return _build_table("Question", options, "How well each Yes/No question finds its yes cases")


def list_misclassifications(check: CheckCounts) -> list[ConfusionCell]:
    """Return the off-diagonal confusion cells, largest first."""
    return [cell for cell in check.confusion if cell.label != cell.answer]


def build_confusion_table(check: CheckCounts) -> TableBlock:
    options = get_used_options(check)
    if len(options) > _MAX_MATRIX_OPTIONS:
        error_rows: list[list[Cell]] = [
            [
                cell.label,
                cell.answer or NO_ANSWER_TEXT,
                f"{cell.cases:,}",
                format_percent(cell.cases / options[cell.label].labelled),
            ]
            for cell in list_misclassifications(check)[:10]
        ]
        columns = ["Label", "Answer", "Cases", "Share of the label"]
        return TableBlock(columns, error_rows, "The commonest mix-ups", columns[2:])
    cases = {(cell.label, cell.answer): cell.cases for cell in check.confusion}
    answers = [*options, *[None] * bool(check.no_valid_answer)]

    def build_heatmap_cell(label: str, answer: str | None) -> HeatmapCell:
        count = cases.get((label, answer), 0)
        tone: Tone = "good" if label == answer else "bad"
        return HeatmapCell(
            f"{count:,}" if count else "·", tone if count else "quiet", weight=count / options[label].labelled
        )

    rows: list[list[Cell]] = [
        [label, *(build_heatmap_cell(label, answer) for answer in answers)]
        for label in options
        if options[label].labelled
    ]
    names = [answer or NO_ANSWER_TEXT for answer in answers]
    return TableBlock(["Label ↓  Answer →", *names], rows, "What each label was answered as", names)
