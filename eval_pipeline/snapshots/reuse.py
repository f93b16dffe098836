"""Which earlier runs' results `--reuse` may take: those whose code, data and environment still hold."""

from collections.abc import Iterable

from eval_pipeline.plans.functions import list_functions
from eval_pipeline.plans.snapshot import Group, Observation, Snapshot
from eval_pipeline.plans.versions import Version
from eval_pipeline.snapshots.dependencies import DependencyChecker
from eval_pipeline.snapshots.matching import covers_usage
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs.dependencies import open_dependency_log, read_dependencies
from eval_pipeline.store.runs.records import Run


def adopt_reusable_runs(
    store: Store, run: Run, version: Version, sources: Iterable[Run], group: Group
) -> list[Run]:
    """Return the usable `sources`. What they depended on becomes a dependency of `run` and `version` too."""
    checker, log, reusable = DependencyChecker(store, version), open_dependency_log(store, run), []
    recorded = read_dependencies(store, run)
    for source in sources:
        if checker.find_change(source) or checker.find_unrecorded_variable(source):
            continue
        if group in list_functions(version.plan):
            own, other = version.snapshot, versions.read_version(store, source.plan, source.version).snapshot
            if not (own and other and version.root and covers_usage(own, version.root, other, [group])):
                continue
            _copy_observations(other, own, group)
        for dependency in read_dependencies(store, source) - recorded:
            recorded.add(dependency)
            log.append(dependency)
        reusable.append(source)
    log.sync()
    return reusable


def _copy_observations(source: Snapshot, destination: Snapshot, group: Group) -> None:
    for path, state in source.get_files([group]).items():
        if source.is_observed(path):
            destination.add_observation(Observation("input", path, state, group))
    for (directory, pattern), names in source.get_listings([group]).items():
        destination.add_observation(Observation("listing", directory, pattern, group, names))
    destination.storage.sync()
