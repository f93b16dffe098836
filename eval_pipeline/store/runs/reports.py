"""A run's stored reports, numbered from 1. They are deleted with the run."""

from pathlib import Path

from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.records import Run, get_run_directory


def _get_reports_directory(store: Store, run: Run) -> Path:
    return get_run_directory(store, run.id) / "reports"


def list_report_numbers(store: Store, run: Run) -> list[int]:
    return files.list_record_numbers(_get_reports_directory(store, run))


def read_report[T](store: Store, run: Run, number: int, report_type: type[T]) -> T:
    return files.read_record(_get_reports_directory(store, run) / f"{number}.json", report_type)


def create_report(store: Store, run: Run, number: int, report: object) -> bool:
    """Store `report`, or return False if `number` already exists."""
    return files.create_record(_get_reports_directory(store, run) / f"{number}.json", report)


def replace_report(store: Store, run: Run, number: int, report: object) -> None:
    files.write_record(_get_reports_directory(store, run) / f"{number}.json", report)
