"""Validates manually entered cases by the same rules as imported ones."""

from collections.abc import Sequence

from eval_pipeline.errors import InputError
from eval_pipeline.test_sets.cases import MAX_CASE_BYTES, Case, count_case_bytes
from eval_pipeline.test_sets.columns import is_reserved


def check_typed_cases(cases: Sequence[Case]) -> None:
    references = [case.reference for case in cases]
    if not cases or not all(references):
        raise InputError("Give at least one case, and a reference for each.")
    if len(set(references)) < len(references):
        repeated = next(reference for reference in references if references.count(reference) > 1)
        raise InputError(f"Two cases have the reference {repeated!r}. Make each one unique.")
    for case in cases:
        for name in filter(is_reserved, case.fields):
            raise InputError(f"A field cannot be named {name!r}, as that column has a meaning. Rename it.")
        try:
            size = count_case_bytes(case)
        except UnicodeEncodeError:
            raise InputError("The text is not valid UTF-8. Check the terminal's encoding.") from None
        if size > MAX_CASE_BYTES:
            raise InputError(f"The case is over {MAX_CASE_BYTES // 10**6} MB, the limit. Shorten it.")
