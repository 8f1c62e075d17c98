"""Sorts the dispatches of a launch into groups, within which no barrier is needed.

Two dispatches conflict if one writes memory that the other uses. That goes by addresses, so it
covers temporaries that share a place. Each dispatch joins the first group after all the earlier ones
that it conflicts with.
"""

from collections.abc import Sequence

from ..commands import Dispatch, Launch


def independent_groups(launch: Launch) -> Sequence[Sequence[Dispatch]]:
    if launch.groups is None:
        launch.groups = _sort(launch.dispatches)
    return launch.groups


def _sort(dispatches: Sequence[Dispatch]) -> list[list[Dispatch]]:
    # Cut at the ends of all regions, memory falls into pieces. Each region is a run of them.
    ends = {
        region: ((region.slot, region.offset), (region.slot, region.offset + (region.size or 1)))
        for dispatch in dispatches
        for region in dispatch.regions
    }
    places = sorted({cut for pair in ends.values() for cut in pair})
    cuts = {cut: number for number, cut in enumerate(places)}
    pieces = {region: slice(cuts[start], cuts[end]) for region, (start, end) in ends.items()}
    # For each piece, the first group that may read it, and the first that may write it.
    readable, writable = [0] * len(cuts), [0] * len(cuts)

    groups: list[list[Dispatch]] = []
    for dispatch in dispatches:
        used = [pieces[region] for region in dispatch.regions]
        bindings = dispatch.pipeline.handle.writable_bindings
        written = [run for binding, run in enumerate(used) if binding in bindings]
        bounds = [max(readable[run]) for run in used] + [max(writable[run]) for run in written]
        group = max(bounds, default=0)
        for run in used:
            writable[run] = [max(earlier, group + 1) for earlier in writable[run]]
        for run in written:
            readable[run] = writable[run]
        if group == len(groups):
            groups.append([])
        groups[group].append(dispatch)
    return groups
