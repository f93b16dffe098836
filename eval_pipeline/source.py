"""A hash of the code that stores answers and computes statistics. A version would miss a `git pull`."""

from pathlib import Path

from eval_pipeline.names import compute_digest

# Interfaces and rendering affect no stored row or cached statistic. All other packages are hashed.
_EXCLUDED_PACKAGES = frozenset(
    {"api", "assets", "cli", "jobs", "reports", "resources", "samples", "sensors", "web"}
)
_PACKAGE_ROOT = Path(__file__).parent
_SOURCE_FILES = sorted(
    path
    for path in _PACKAGE_ROOT.rglob("*.py")
    if path.relative_to(_PACKAGE_ROOT).parts[0] not in _EXCLUDED_PACKAGES
)

# Computed at import, since the files may be upgraded while a process still runs the old code.
SOURCE_HASH = compute_digest(*(path.read_text(encoding="utf-8") for path in _SOURCE_FILES))
