"""The programs that the device benchmarks run."""

from pathlib import Path

from examples.catalog import DTYPES, MX_FORMATS, source

FLAG_TYPES = ("f32", "f16", "bf16", "f8E4M3FN")
FLAG_SETS = ("none", "nnan,ninf,nsz", "contract", "fast")


def sources() -> dict[str, str]:
    """Return the MLIR of each program, by the name of its file."""
    return {
        **{f"casts-{small}": source("casts", small) for small in DTYPES},
        **{f"mx-{name}": source("mx", small) for name, small in MX_FORMATS.items()},
        "nvfp4": source("nvfp4"),
        "stochastic": source("stochastic"),
        **{f"matvec-{small}": source("matvec", small) for small in ("f8E4M3FN", "bf16")},
        "matvec-MXFP4": source("matvec_mx"),
        **{
            f"flags-{element}-{flags}": source(
                "polynomial", element=element, flags=f"#arith.fastmath<{flags}>"
            )
            for element in FLAG_TYPES
            for flags in FLAG_SETS
        },
    }


def compile_all(folder: Path, target: str) -> None:
    """Write every program into `folder`."""
    import mlir_spirv_ext  # The machine that runs them need not have MLIR.

    folder.mkdir(parents=True, exist_ok=True)
    for name, text in sources().items():
        mlir_spirv_ext.compile(text, target=target).save(folder / f"{name}.spv")
