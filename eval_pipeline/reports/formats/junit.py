"""A comparison as JUnit XML: one test for each check, and one for the gate."""

import re

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from eval_pipeline.reports.gate.comparisons import format_check_change
from eval_pipeline.reports.gate.findings import Comparison, NoComparison, format_gate_reason

_INVALID_XML_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _build_test_case(
    name: str, suite: str, message: str, result_type: type[Failure | Error | Skipped] | None
) -> TestCase:
    case, message = TestCase(name, suite), _INVALID_XML_PATTERN.sub("", message)
    case.system_out = message
    if result_type:
        case.result = [result_type(message)]
    return case


def render_junit(result: Comparison | NoComparison) -> bytes:
    suite = TestSuite("evalpipe")
    if isinstance(result, NoComparison):
        suite.add_testcase(_build_test_case("gate", "evalpipe", result.headline, Error))
    else:
        name = f"{result.run_b.plan}.{result.set}"
        for check, check_comparison in result.checks.items():
            objections = [objection for objection in result.objections if objection.check == check]
            description = result.headline if result.skewed else format_check_change(result, check_comparison)
            message = " ".join([description, *(f"Gate: {objection.text}." for objection in objections)])
            result_type: type[Failure | Error | Skipped] | None = (
                Skipped if check_comparison.not_asked_in else None
            )
            if objections and not result.passes:
                result_type = (
                    Error if any(objection.gate == "no_evidence" for objection in objections) else Failure
                )
            suite.add_testcase(_build_test_case(check, name, message, result_type))
        result_type = None if result.passes else Error if result.gate == "no_evidence" else Failure
        suite.add_testcase(
            _build_test_case("gate", name, f"{result.headline} {format_gate_reason(result)}", result_type)
        )
    report = JUnitXml()
    report.add_testsuite(suite)
    report.update_statistics()  # type: ignore[no-untyped-call]
    return bytes(report.tostring())  # type: ignore[no-untyped-call]
