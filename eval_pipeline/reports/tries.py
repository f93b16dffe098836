"""The result of `try`, and its blocks."""

import msgspec

from eval_pipeline.reports.formats.blocks import Block, CodeBlock, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import format_fields, format_percent, truncate_text
from eval_pipeline.reports.test_sets.sets import SetSaveResult, format_set_saved


class TrialAnswer(msgspec.Struct):
    # The answer after applying the lens. None if the reply names no option.
    answer: str | None
    # The probability of the answer for a Choice, and of yes for a Yes/No.
    probability: float | None
    probabilities: dict[str, float] | None


class TrialCase(msgspec.Struct):
    reference: str
    fields: dict[str, str]
    output: str | None
    answers: dict[str, TrialAnswer]
    error: str | None
    latency_ms: float | None
    cost_usd: float | None


class TrialSummary(msgspec.Struct):
    plan: str
    # None for a file, which `try` does not save.
    version: int | None
    cases: list[TrialCase]
    stopped: str | None
    added: SetSaveResult | None = None

    @property
    def went_well(self) -> bool:
        return not self.stopped and sum(case.error is not None for case in self.cases) <= 0.05 * len(
            self.cases
        )


def _format_top_probabilities(answer: TrialAnswer) -> str:
    ranked = sorted((answer.probabilities or {}).items(), key=lambda entry: -entry[1])
    return ", ".join(f"{option} {format_percent(probability)}" for option, probability in ranked[:3])


def build_trial_blocks(trial: TrialSummary) -> list[Block]:
    blocks: list[Block] = [StyledText(trial.stopped, "bad")] if trial.stopped else []
    first_case, checks = (
        trial.cases[0],
        next((list(case.answers) for case in trial.cases if case.answers), []),
    )
    if len(trial.cases) > 1:
        rows = [
            [
                format_fields(case.fields, 80),
                *(
                    case.answers[check].answer or "no valid answer" if case.answers else ""
                    for check in checks
                ),
                "" if checks else truncate_text(case.output, 200),
                truncate_text(case.error),
            ]
            for case in trial.cases
        ]
        blocks.append(TableBlock(["Case", *checks, "Output", "Error"], rows).without_empty_columns([""]))
    elif first_case.error:
        blocks += [] if trial.stopped else [StyledText(first_case.error, "bad")]
    elif checks:
        rows = [
            [check, answer.answer or "no valid answer", _format_top_probabilities(answer)]
            for check, answer in first_case.answers.items()
        ]
        blocks.append(TableBlock(["Question", "Answer", "Probabilities"], rows).without_empty_columns([""]))
    else:
        blocks.append(CodeBlock(first_case.output or ""))
    if trial.added:
        reference = first_case.reference if len(trial.cases) == 1 else "REFERENCE"
        command = f"evalpipe label {trial.added.set} {reference} CHECK=VALUE"
        blocks.append(StyledText(format_set_saved(trial.added)))
        blocks.append(
            StyledText(
                f"Labels taken from the answers are unconfirmed, and not scored until confirmed: `{command}`"
            )
        )
    return blocks
