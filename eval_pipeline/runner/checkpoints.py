"""Checkpoints between the paid calls of a case, so that a resume repeats none."""

from collections.abc import Callable
from dataclasses import dataclass, field

from eval_pipeline.runner.clients.client import UnrecordedCost
from eval_pipeline.store.runs.rows import CheckpointRow, LogRow

# The newest step and state that earlier attempts left, by case, repeat and part.
SavedCheckpoints = dict[tuple[int, int, str], tuple[int, str]]
SaveCallback = Callable[[CheckpointRow], None]

# The part that is the exchange with the target. Any other is one judgement of it.
CONVERSATION_PART = ""


@dataclass(slots=True)
class CheckpointWriter:
    """Writes one part's checkpoints and tracks its cost since the last row."""

    row: LogRow
    part: str
    save: SaveCallback
    step: int = 0
    target: UnrecordedCost = field(default_factory=UnrecordedCost)
    judge: UnrecordedCost = field(default_factory=UnrecordedCost)

    def restore_state(self, saved: SavedCheckpoints) -> str:
        """Pop and return this part's state from `saved`, or "" if there is none."""
        self.step, state = saved.pop((self.row.id, self.row.repeat, self.part), (0, ""))
        return state

    def save_checkpoint(self, state: str) -> None:
        self.step += 1
        row = self.row
        checkpoint = CheckpointRow(
            id=row.id, repeat=row.repeat, launch=row.launch, part=self.part, step=self.step, state=state
        )
        self.flush_cost(checkpoint)
        self.save(checkpoint)

    def flush_cost(self, row: LogRow) -> None:
        row.spent_usd, row.unpriced = self.target.usd, self.target.unpriced
        row.judge_spent_usd, row.judge_unpriced = self.judge.usd, self.judge.unpriced
        self.target, self.judge = UnrecordedCost(), UnrecordedCost()
