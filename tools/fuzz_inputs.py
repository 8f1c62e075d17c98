"""Give the compiler seeded mutations of valid text, bytecode and SPIR-V.

Each must be accepted, or refused with its cause. A crash, a failed assertion, a hang, another
exception or a burst of memory is a fault, whose input is saved.
"""

import argparse
import io
import re
import resource
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random

from mlir import ir

import mlir_spirv_ext as spirv_ext

SOURCE = Path(__file__).resolve().parent.parent / "test/python/saved/0.1.0.mlir"
TARGETS = ("vulkan1.1", "vulkan1.2", "vulkan1.4", "opencl")
# The compiler's process inherits these. This one needs far less.
LIMITS = {resource.RLIMIT_DATA: 1 << 30, resource.RLIMIT_CPU: 600}
# The host survives each of these, but the error then names no place in the input.
SYMPTOMS = {
    "an internal check": "assertion",
    "out of memory": "memory",
    "out of stack": "stack",
    "takes too long": "hang",
    "processor time": "hang",
    "the compiler was": "crash",
}
SOUND = ("accepted", "refused")

# Replacing a token by one of its own kind gets past the parser, and into the passes.
TOKEN_KINDS: list[tuple[bytes, list[bytes]]] = [
    (rb"%\w+", []),
    (rb"\b(?:arith|math)\.\w+", [b"arith.divf", b"arith.remsi", b"math.powf", b"arith.bitcast"]),
    (rb"(?:bf|f|i)\d+(?:E\w+)?\b|index", [b"i1", b"i7", b"i64", b"f64", b"f80", b"f8E8M0FNU"]),
    (rb"\?|\b\d+", [b"-1", b"1", b"0x7", b"65536", b"2147483647", b"9223372036854775807"]),
    (rb"\b(?:tensor|memref)(?=<)", [b"vector"]),
    (rb"(?m)^.*\n", [b""]),
]


def mutate_text(text: bytes, random: Random) -> bytes:
    pattern, extras = random.choice(TOKEN_KINDS)
    if not (tokens := list(re.finditer(pattern, text))):
        return text
    old, new = random.choice(tokens), random.choice([random.choice(tokens)[0], *extras])
    if random.random() < 0.5:
        return re.sub(pattern, lambda token: new if token[0] == old[0] else token[0], text)
    return text[: old.start()] + new + text[old.end() :]


def mutate_bytes(data: bytes, random: Random, unit: int = 1) -> bytes:
    at, other = (unit * random.randrange(len(data) // unit + 1) for _ in range(2))
    old = int.from_bytes(data[at : at + unit], "little")
    values = [0, -1, old + 1, old - 1, old ^ 1 << random.randrange(8 * unit), random.randrange(256)]
    news: list[bytes] = [(value % 256**unit).to_bytes(unit, "little") for value in values]
    news += [b"", data[other : other + unit], data[other : other + 4 * unit]]
    if random.random() < 0.02:
        return data[:at]
    return data[:at] + random.choice(news) + data[at + unit :]


MUTATORS: dict[str, Callable[[bytes, Random], bytes]] = {
    "text": mutate_text,
    "bytecode": mutate_bytes,
    "spirv": lambda data, random: mutate_bytes(data, random, unit=4),
}


def bytecode_of(module: ir.Module) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def originals(kind: str) -> list[bytes]:
    with ir.Context(), ir.Location.unknown():
        whole = ir.Module.parse(SOURCE.read_text())
        modules = [ir.Module.parse(str(op)) for op in whole.body.operations]
    if kind == "spirv":
        return [spirv_ext.compile(module, target).spirv for module in modules for target in TARGETS]
    if kind == "bytecode":
        return [bytecode_of(module) for module in modules]
    return [str(module).encode() for module in modules]


class Campaign:
    def __init__(self, kind: str, seed: int) -> None:
        self.kind, self.seed, self.originals = kind, seed, originals(kind)

    def input(self, number: int) -> bytes:
        random = Random(f"{self.seed} {number}")
        data = random.choice(self.originals)
        for _ in range(random.choice([1, 1, 2, 3])):
            data = MUTATORS[self.kind](data, random)
        return data

    def attempt(self, number: int) -> str:
        try:
            if self.kind == "spirv":
                spirv_ext.deserialize(self.input(number))
            else:
                spirv_ext.compile(self.input(number), TARGETS[number % len(TARGETS)])
        except spirv_ext.CompileError as error:
            if not str(error):
                return "no message"
            return next((kind for text, kind in SYMPTOMS.items() if text in str(error)), "refused")
        except Exception as error:  # noqa: BLE001
            return type(error).__name__
        return "accepted"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=MUTATORS)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, default=Path("build/fuzz"), metavar="FOLDER")
    options = parser.parse_args()

    campaign = Campaign(options.kind, options.seed)
    outcomes = [campaign.attempt(number) for number in range(options.count)]
    options.save.mkdir(parents=True, exist_ok=True)
    for number, outcome in enumerate(outcomes):
        if outcome not in SOUND:
            name = f"{outcome}-{options.seed}-{number}.{options.kind}"
            (options.save / name).write_bytes(campaign.input(number))
    print(", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common()))
    return 0 if set(outcomes) <= set(SOUND) else 1


if __name__ == "__main__":
    for name, limit in LIMITS.items():
        resource.setrlimit(name, (limit, resource.getrlimit(name)[1]))
    sys.exit(main())
