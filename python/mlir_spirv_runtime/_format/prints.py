"""The formats of what kernels print, and C's rules for filling them in."""

import math
import re
from typing import NamedTuple

from .elements import Element
from .json_node import Node

_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\d{0,3})(?P<precision>\.\d{0,3})?"
    r"(?P<length>hh|h|ll|l|z|j|t)?(?P<letter>[diuoxXcfFeEgG%])"
)
_NARROW_LENGTHS = {"hh": 8, "h": 16}


class Print(NamedTuple):
    format: str
    elements: tuple[Element, ...]

    def fill(self, values: list[int | float]) -> bytes:
        """An integer is given as its bits. The text is UTF-8, but for what `%c` adds."""
        pieces, end, given = [], 0, zip(values, self.elements, strict=True)
        for conversion in _CONVERSION.finditer(self.format):
            pieces.append(self.format[end : conversion.start()].encode(errors="replace"))
            end = conversion.end()
            text = "%" if conversion["letter"] == "%" else _convert(conversion, *next(given))
            pieces.append(text.encode("latin-1"))
        return b"".join(pieces) + self.format[end:].encode(errors="replace")


def parse_print(node: Node) -> Print:
    parsed = Print(node["format"].text(), tuple(map(Node.element, node.list_field("types"))))
    letters = [each["letter"].lower() for each in _CONVERSION.finditer(parsed.format)]
    wants_floats = [letter in "feg" for letter in letters if letter != "%"]
    if wants_floats != [each.integers is None for each in parsed.elements] or any(
        each.is_complex for each in parsed.elements
    ):
        raise node.error("has types that do not suit its format")
    return parsed


def _convert(conversion: re.Match[str], value: float, element: Element) -> str:
    flags, width, precision, length, letter = conversion.groups("")
    positive = "+" if "+" in flags else " " if " " in flags else ""
    if isinstance(value, float):
        prefix = "-" if math.copysign(1, value) < 0 else positive
        digits = f"%{'#' * ('#' in flags)}{precision}{letter}" % abs(value)
        takes_zeros = math.isfinite(value)
    elif letter == "c":
        prefix, digits, takes_zeros = "", chr(value & 0xFF), False
    else:
        bits = min(element.bits, _NARROW_LENGTHS.get(length, 64))
        value %= 1 << bits
        is_signed = letter in "di"
        if is_signed and bits > 1:
            value -= value >> bits - 1 << bits
        prefix = ("-" if value < 0 else positive) * is_signed
        digits = format(abs(value), letter if letter in "oxX" else "d").lstrip("0")
        digits = digits.zfill(int(precision[1:] or 0) if precision else 1)
        if "#" in flags and letter == "o" and not digits.startswith("0"):
            digits = "0" + digits
        if "#" in flags and letter in "xX" and value:
            prefix = "0" + letter
        takes_zeros = not precision
    columns = int(width or 0)
    if "-" in flags:
        return (prefix + digits).ljust(columns)
    if "0" in flags and takes_zeros:
        return prefix + digits.rjust(columns - len(prefix), "0")
    return (prefix + digits).rjust(columns)
