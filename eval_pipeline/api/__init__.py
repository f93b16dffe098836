"""The commands as Python functions, on the store at EVALPIPE_HOME.

Results are the structures that `--json` prints, and tables are pandas DataFrames. Where a command would
fail, a function raises EvalpipeError. Messages go to the `eval_pipeline` logger.
"""

from eval_pipeline.analysis.runs.summary import RunSummary as RunSummary
from eval_pipeline.api.decisions import *
from eval_pipeline.api.diagnostics import *
from eval_pipeline.api.plans import *
from eval_pipeline.api.review import *
from eval_pipeline.api.run_actions import *
from eval_pipeline.api.sets import *
from eval_pipeline.errors import EvalpipeError as EvalpipeError
from eval_pipeline.errors import InputError as InputError
from eval_pipeline.errors import NoEvidenceError as NoEvidenceError
from eval_pipeline.errors import StoreError as StoreError
from eval_pipeline.operations.runs.run_options import RunOptions as RunOptions
from eval_pipeline.reports.gate.findings import Comparison as Comparison
from eval_pipeline.reports.gate.findings import NoComparison as NoComparison
from eval_pipeline.store.runs.call_options import CallOptions as CallOptions
from eval_pipeline.test_sets.reading import ReadOptions as ReadOptions
