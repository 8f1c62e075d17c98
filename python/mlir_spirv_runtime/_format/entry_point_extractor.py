"""Cuts a binary down to one entry point.

A driver may charge each entry point with the workgroup memory of its whole module, and it reads
the whole module for each. NVIDIA's also takes another kernel's decorations of a binding for this
one's, and then misses that two arguments are one array.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from .binary import HEADER_WORDS

_NAME, _LINE, _ENTRY_POINT, _FUNCTION, _CALL, _VARIABLE, _DECORATE = 5, 8, 15, 54, 57, 59, 71
_ABOUT_AN_ID = (_NAME, _DECORATE, 16, 331)  # With the two kinds of execution mode.
_ARRAY_CLASSES = 4, 9, 12  # Workgroup, PushConstant and StorageBuffer.
# The access chains and OpArrayLength. The compiler reaches an array through no other instruction.
_TAKES_AN_ARRAY = range(65, 69)


@dataclass
class _Function:
    words: "array[int]" = field(default_factory=lambda: array("I"))
    callees: set[int] = field(default_factory=set)
    arrays: set[int] = field(default_factory=set)


def _instructions(words: "array[int]") -> Iterator[tuple[int, "array[int]"]]:
    position = HEADER_WORDS
    while position < len(words):
        count, opcode = divmod(words[position], 1 << 16)
        yield opcode, words[position : position + count]
        position += count


def _interface(entry_point: "array[int]") -> "array[int]":
    name_bytes = entry_point[3:].tobytes().index(0)
    return entry_point[4 + name_bytes // 4 :]


class EntryPointExtractor:
    """For a binary that `check_complete` has passed."""

    def __init__(self, spirv: bytes) -> None:
        words = array("I", spirv)
        self._header = words[:HEADER_WORDS]
        self._preamble: list[tuple[int, array[int]]] = []
        self._functions: dict[int, _Function] = {}
        self._owners: dict[int, int] = {}  # The function that defines an id.
        current = 0
        for opcode, instruction in _instructions(words):
            if opcode == _FUNCTION:
                current = instruction[2]
                self._functions[current] = _Function()
            if not current:
                self._preamble.append((opcode, instruction))
                continue
            self._functions[current].words += instruction
            if opcode == _CALL:
                self._functions[current].callees.add(instruction[3])
            elif opcode in _TAKES_AN_ARRAY:
                self._functions[current].arrays.add(instruction[3])
            # Where this word is no result, it is nothing that has a name or a decoration.
            if len(instruction) > 2 and opcode != _LINE:
                self._owners[instruction[2]] = current
        variables = [each for opcode, each in self._preamble if opcode == _VARIABLE]
        self._arrays = {each[2] for each in variables if each[3] in _ARRAY_CLASSES}

    def extract(self, function: int) -> bytes:
        reached = [function]
        for each in reached:
            reached += self._functions[each].callees.difference(reached)
        code = array("I")
        for each in reached:
            code += self._functions[each].words
        unused = self._arrays.difference(*(self._functions[each].arrays for each in reached))

        words = self._header[:]
        for opcode, instruction in self._preamble:
            if opcode == _ENTRY_POINT:
                is_kept = instruction[2] == function
                if is_kept:
                    unused.difference_update(_interface(instruction))
            elif opcode in _ABOUT_AN_ID:
                owner = self._owners.get(instruction[1], function)
                is_kept = owner in reached and instruction[1] not in unused
            else:
                is_kept = opcode != _VARIABLE or instruction[2] not in unused
            if is_kept:
                words += instruction
        return (words + code).tobytes()
