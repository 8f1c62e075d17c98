"""Sorts the commands of a launch into groups, within which no barrier is needed.

Two commands conflict if one writes memory that the other uses. That goes by addresses, so it covers
temporaries that share a place in the arena, and an array that is passed twice. Each command joins
the first group after all the earlier commands that it conflicts with.
"""

from collections.abc import Sequence

from ..commands import Command, Copy, Dispatch, Launch, Region, Resource, Write


def independent_groups(launch: Launch, regions: Sequence[Region]) -> list[list[int]]:
    """Return the positions of the commands of each group. A copy onto itself is in none."""
    numbers: dict[Resource, int] = {}
    buffers = tuple([numbers.setdefault(region.buffer, len(numbers)) for region in regions])
    # Other buffers give the same groups, as long as the same ones among them are alike.
    groups: list[list[int]] | None = launch.notes.get(buffers)
    if groups is None:
        launch.notes.clear()
        groups = launch.notes[buffers] = _sort(launch.commands, regions, buffers)
    return groups


def _sort(
    commands: Sequence[Command], regions: Sequence[Region], buffers: Sequence[int]
) -> list[list[int]]:
    # Cut at the ends of all regions, memory falls into pieces. Each region is a run of them.
    ends = [
        ((buffer, offset), (buffer, offset + size))
        for buffer, (_, offset, size) in zip(buffers, regions, strict=True)
    ]
    cuts = {
        cut: number for number, cut in enumerate(sorted({cut for pair in ends for cut in pair}))
    }
    pieces = [slice(cuts[start], cuts[end]) for start, end in ends]
    # For each piece, the first group that may read it, and the first that may write it.
    readable, writable = [0] * len(cuts), [0] * len(cuts)

    groups: list[list[int]] = []
    for position, command in enumerate(commands):
        if isinstance(command, Copy) and command.is_in_place(regions):
            continue
        used, written = ([pieces[region] for region in each] for each in _accesses(command))
        bounds = [max(readable[run]) for run in used] + [max(writable[run]) for run in written]
        group = max(bounds, default=0)
        for run in used:
            writable[run] = [max(earlier, group + 1) for earlier in writable[run]]
        for run in written:
            readable[run] = writable[run]
        if group == len(groups):
            groups.append([])
        groups[group].append(position)
    return groups


def _accesses(command: Command) -> tuple[Sequence[int], Sequence[int]]:
    """Return the regions that a command uses, and those among them that it writes."""
    if isinstance(command, Dispatch):
        writable = command.pipeline.handle.writable_bindings
        bound = command.regions
        return bound, [region for binding, region in enumerate(bound) if binding in writable]
    if isinstance(command, Copy):
        return [command.source, command.target], [command.target]
    if isinstance(command, Write):
        return [command.target], [command.target]
    return [command.source], []
