"""The ways in which a host function can say `out = op(a, b)` on matrices.

`%c5` is the constant 5, and `%size5` the same number, which may be an argument.
"""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from textwrap import indent
from typing import NamedTuple

from .memrefs import Memref


class Work(NamedTuple):
    name: str
    op: str
    a: Memref
    b: Memref
    out: Memref

    @property
    def bounds(self) -> tuple[str, str]:
        return f"%size{self.out.shape[0]}", f"%size{self.out.shape[1]}"

    def at_point(self) -> str:
        _, op, a, b, out = self
        return f"""%x = memref.load {a}[%i, %j] : {a.type}
%y = memref.load {b}[%i, %j] : {b.type}
%z = {op} %x, %y : {out.element}
memref.store %z, {out}[%i, %j] : {out.type}"""


def nest(head: str, body: str, tail: str = "") -> str:
    return f"{head} {{\n{indent(body, '  ')}\n}}{tail}"


def as_linalg(_random: Random, work: Work) -> str:
    _, op, a, b, out = work
    return f"linalg.map {{ {op} }} ins({a}, {b} : {a.type}, {b.type}) outs({out} : {out.type})"


def as_loops(random: Random, work: Work) -> str:
    (rows, columns), body = work.bounds, work.at_point()
    if random.random() < 0.4:
        both = [
            f"scf.parallel (%i, %j) = (%c0, %c0) to ({rows}, {columns}) step (%c1, %c1)",
            f"scf.forall (%i, %j) in ({rows}, {columns})",
            f"affine.parallel (%i, %j) = (0, 0) to (symbol({rows}), symbol({columns}))",
        ]
        return nest(random.choice(both), body)
    for index, count, unit in ("%j", columns, "thread"), ("%i", rows, "block"):
        head, tail = random.choice(
            [
                (f"scf.for {index} = %c0 to {count} step %c1", ""),
                (f"scf.parallel ({index}) = (%c0) to ({count}) step (%c1)", ""),
                (f"scf.forall ({index}) in ({count})", f" {{mapping = [#gpu.{unit}<x>]}}"),
            ]
        )
        body = nest(head, body, tail)
    return body


def _for_each_thread(work: Work, columns: str) -> str:
    return nest(f"scf.for %j = %thread to {columns} step %threads", work.at_point())


def as_launch(random: Random, work: Work) -> str:
    rows, columns = work.bounds
    head = f"gpu.launch blocks(%bx, %i, %bz) in (%gx = %c1, %gy = {rows}, %gz = %c1) threads"
    head += (
        f"(%thread, %ty, %tz) in (%threads = %c{random.choice([1, 4, 7])}, %sy = %c1, %sz = %c1)"
    )
    return nest(head, f"{_for_each_thread(work, columns)}\ngpu.terminator")


def as_launch_of_kernel(work: Work) -> tuple[str, str]:
    """Returns the module of the kernel too."""
    name, (rows, columns) = f"@{work.name}", work.bounds
    given = ", ".join(f"{x} : {x.type}" for x in work[2:])
    launch = f"gpu.launch_func {name}::@kernel blocks in ({rows}, %c1, %c1) "
    launch += f"threads in (%c4, %c1, %c1) args({given}, {columns} : index)"
    a, b, out = map(Memref.renamed, work[2:], ["%a", "%b", "%out"])
    head = f"gpu.func @kernel(%a: {a.type}, %b: {b.type}, %out: {out.type}, %n: index) kernel"
    body = "%i = gpu.block_id x\n%thread = gpu.thread_id x\n%threads = gpu.block_dim x\n"
    body += f"{_for_each_thread(work._replace(a=a, b=b, out=out), '%n')}\ngpu.return"
    return launch, nest(f"gpu.module {name}", nest(head, body))


def in_bands(random: Random, cut: list[Memref], body: Callable[[list[Memref]], str]) -> str:
    """A loop over a few rows at a time of the matrices `cut`. `%rows` is their count."""
    rows, step = f"%size{cut[0].shape[0]}", random.choice([2, 5, 8])
    bands = [
        replace(x, ops="").part(f"%band{n}", ["%first", 0], x.shape, ["%rows", x.sizes[1]])
        for n, x in enumerate(cut)
    ]
    text = f"%rows = affine.min affine_map<(i)[n] -> (n - i, {step})>(%first)[{rows}]\n"
    head = random.choice(
        [
            f"scf.for %first = %c0 to {rows} step %c{step}",
            f"scf.forall (%first) = (0) to ({rows}) step ({step})",
            f"scf.parallel (%first) = (%c0) to ({rows}) step (%c{step})",
        ]
    )
    return nest(head, text + "".join(band.ops for band in bands) + body(bands))


def as_tiles(random: Random, work: Work) -> str:
    """Through a temporary, whose elements the threads that share it read in another order."""

    def body(bands: list[Memref]) -> str:
        a, b, out = bands
        if isinstance(out.sizes[1], str):  # A kernel cannot allocate a size without a bound.
            return as_linalg(random, work._replace(a=a, b=b, out=out))
        held = replace(out, name="%held", layout=None)
        copy = f"%x = memref.load %held[%i, %j] : {held.type}\n"
        copy += f"memref.store %x, {out}[%i, %j] : {out.type}"
        across = f"scf.parallel (%j, %i) = (%c0, %c0) to ({work.bounds[1]}, %rows) step (%c1, %c1)"
        filled = as_linalg(random, work._replace(a=a, b=b, out=held))
        return f"%held = memref.alloc(%rows) : {held.type}\n{filled}\n{nest(across, copy)}"

    return in_bands(random, list(work[2:]), body)


def _on_vectors(work: Work, types: list[str], out: str, result: str = "") -> str:
    """Four elements at `[%i, %j]`, some of which may lie past the end."""
    vector = f"vector<4x{work.out.element}>"
    return f"""%pad = ub.poison : {work.out.element}
%x = vector.transfer_read {work.a}[%i, %j], %pad : {types[0]}, {vector}
%y = vector.transfer_read {work.b}[%i, %j], %pad : {types[1]}, {vector}
%z = {work.op} %x, %y : {vector}
{result}vector.transfer_write %z, {out}[%i, %j] : {vector}, {types[2]}"""


def as_vectors(random: Random, work: Work) -> str:
    rows, columns = work.bounds
    body = _on_vectors(work, [x.type for x in work[2:]], work.out.name)
    head = random.choice([f"scf.for %i = %c0 to {rows} step %c1", f"scf.forall (%i) in ({rows})"])
    return nest(head, nest(f"scf.for %j = %c0 to {columns} step %c4", body))


def as_tensors(random: Random, work: Work) -> str:
    (rows, columns), whole, r = work.bounds, work.out.type_as("tensor"), f"%{work.name}"
    a, b, out = map(Memref.renamed, work[2:], [f"{r}.a", f"{r}.b", f"{r}.out"])
    text = "".join(
        f"{tensor} = bufferization.to_tensor {x} : {x.type} to {whole}\n"
        for tensor, x in zip((a, b, out), work[2:], strict=True)
    )
    if random.random() < 0.4:
        body = _on_vectors(work._replace(a=a, b=b), [whole] * 3, "%inner", "%next = ")
        head = (
            f"%row = scf.for %j = %c0 to {columns} step %c4 iter_args(%inner = %outer) -> {whole}"
        )
        body = nest(head, f"{body}\nscf.yield %next : {whole}")
        head = f"{r} = scf.for %i = %c0 to {rows} step %c1 iter_args(%outer = {out}) -> {whole}"
        text += nest(head, f"{body}\nscf.yield %row : {whole}")
    else:
        row = replace(out, sizes=[1, out.sizes[1]]).type_as("tensor")
        cut = f"[%i, 0] [1, {out.sizes[1]}] [1, 1]"
        body = f"""%x = tensor.extract_slice {a}{cut} : {whole} to {row}
%y = tensor.extract_slice {b}{cut} : {whole} to {row}
%z = {work.op} %x, %y : {row}
scf.forall.in_parallel {{ tensor.parallel_insert_slice %z into %all{cut} : {row} into {whole} }}"""
        text += nest(
            f"{r} = scf.forall (%i) in ({rows}) shared_outs(%all = {out}) -> {whole}", body
        )
    text += f"\nbufferization.materialize_in_destination {r} in writable {work.out}"
    return f"{text} : ({whole}, {work.out.type}) -> ()"


SPELLINGS = (as_linalg, as_linalg, as_loops, as_loops, as_launch, as_tiles, as_vectors, as_tensors)
