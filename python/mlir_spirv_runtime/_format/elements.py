"""The types of elements and of values. Dtypes are named as text, so this needs no NumPy."""

from typing import Any, NamedTuple


class Element(NamedTuple):
    name: str
    bits: int
    dtypes: tuple[str, ...]  # Those that an argument may have; a result has the first.
    integers: range | None = None  # The values that a scalar may have; None for a float.

    @property
    def is_complex(self) -> bool:
        return self.name.startswith("complex")


class Value(NamedTuple):
    """An argument, a result or a weight."""

    element: Element
    # None for a scalar. A result has expressions; the others have sizes, with None if dynamic.
    shape: tuple[Any, ...] | None
    written: bool = False

    def spell(self, container: str) -> str:
        if self.shape is None:
            return self.element.name
        sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in self.shape)
        return f"{container}<{sizes}{self.element.name}>"


def _integers(bits: int) -> list[Element]:
    signed, unsigned, half = f"int{bits}", f"uint{bits}", 1 << (bits - 1)
    return [
        Element(f"i{bits}", bits, (signed, unsigned), range(-half, 2 * half)),
        Element(f"si{bits}", bits, (signed,), range(-half, half)),
        Element(f"ui{bits}", bits, (unsigned,), range(2 * half)),
    ]


INDEX_LIMIT = 1 << 31

ELEMENTS = {
    element.name: element
    for element in [
        Element("complex<f64>", 128, ("complex128",)),
        Element("complex<f32>", 64, ("complex64",)),
        Element("complex<f16>", 32, ("complex32",)),
        Element("complex<bf16>", 32, ("bcomplex32",)),
        Element("f64", 64, ("float64",)),
        Element("f32", 32, ("float32",)),
        Element("f16", 16, ("float16",)),
        Element("bf16", 16, ("bfloat16",)),
        Element("f8E5M2", 8, ("float8_e5m2",)),
        Element("f8E4M3", 8, ("float8_e4m3",)),
        Element("f8E3M4", 8, ("float8_e3m4",)),
        Element("f8E4M3FN", 8, ("float8_e4m3fn",)),
        Element("f8E5M2FNUZ", 8, ("float8_e5m2fnuz",)),
        Element("f8E4M3FNUZ", 8, ("float8_e4m3fnuz",)),
        Element("f8E4M3B11FNUZ", 8, ("float8_e4m3b11fnuz",)),
        Element("f8E8M0FNU", 8, ("float8_e8m0fnu",)),
        Element("f6E2M3FN", 6, ("float6_e2m3fn",)),
        Element("f6E3M2FN", 6, ("float6_e3m2fn",)),
        Element("f4E2M1FN", 4, ("float4_e2m1fn",)),
        Element("i1", 1, ("bool",), range(2)),
        Element("index", 32, ("int32", "uint32"), range(-INDEX_LIMIT, INDEX_LIMIT)),
        *(element for bits in (2, 4, 8, 16, 32, 64) for element in _integers(bits)),
    ]
}
