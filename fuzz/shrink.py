"""Makes a failing program smaller for as long as it fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from conformance.formats import Array

from .host_program import HostProgram
from .ir import Region, UndefinedBehaviourError, Variable
from .program import Program


def _simpler_regions(region: Region, visible: Sequence[Variable]) -> Iterator[Region]:
    """Each has one nested region yield an earlier variable."""
    visible = [*visible, *region.arguments]
    for position, statement in enumerate(region.statements):
        for number, nested in enumerate(statement.regions):
            outer = [] if statement.helper else visible
            for simpler in (*_earlier_results(nested, outer), *_simpler_regions(nested, outer)):
                regions = [*statement.regions[:number], simpler, *statement.regions[number + 1 :]]
                statements = list(region.statements)
                statements[position] = replace(statement, regions=regions)
                yield replace(region, statements=statements)
        visible = [*visible, *statement.results]


def _earlier_results(region: Region, outer: Sequence[Variable]) -> Iterator[Region]:
    known = [*outer, *region.arguments, *(x for s in region.statements for x in s.results)]
    for number, result in enumerate(region.results):
        for x in known[: known.index(result)] if result in known else []:
            if (x.element, x.shape) == (result.element, result.shape):
                results = [*region.results[:number], x, *region.results[number + 1 :]]
                yield replace(region, results=results)


def _candidates(program: Program) -> Iterator[Program]:
    def variant(body: Region, inputs: Mapping[Variable, Array] = program.inputs) -> Program:
        return replace(program, inputs=inputs, body=body).pruned()

    body = program.body
    for x in (*program.inputs, *(x for statement in body.statements for x in statement.results)):
        if list(body.results) != [x]:
            yield variant(replace(body, results=[x]))
    # The values that a statement gave become inputs.
    for statement in reversed(body.statements):
        if statement.operands:
            given = {x: program.frame[x].to_array() for x in statement.results}
            rest = [other for other in body.statements if other is not statement]
            yield variant(replace(body, statements=rest), {**program.inputs, **given})
    yield from map(variant, _simpler_regions(body, list(program.inputs)))


def shrink(
    program: Program | HostProgram,
    fails: Callable[[Program | HostProgram], bool],
    seen: frozenset[str] = frozenset(),
) -> Program | HostProgram:
    # Two results of one statement would take each other's place for ever.
    seen |= {program.mlir}
    for candidate in (
        program.simpler() if isinstance(program, HostProgram) else _candidates(program)
    ):
        with suppress(UndefinedBehaviourError):
            # Computing the frame raises if the candidate is undefined, before it can run.
            if candidate.frame and candidate.mlir not in seen and fails(candidate):
                return shrink(candidate, fails, seen)
    return program
