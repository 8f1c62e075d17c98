"""Exports from JAX, and lowers its StableHLO with IREE's input pipeline, as a user would."""

import subprocess
from pathlib import Path

import catalogue
import jax
import numpy as np
from iree import compiler

IREE_OPT = Path(*compiler.__path__, "_mlir_libs", "iree-opt")
PASSES = "--iree-stablehlo-input-transformation-pipeline", "--inline", "--canonicalize"

# Compiling the references is most of the time, and they are tiny.
jax.config.update("jax_disable_most_optimizations", True)


def symbolic_arguments(layer):
    names = sorted({each.shape[axis] for each in layer.inputs for axis in each.dynamic_axes})
    least = {name: min(sizes[name] for sizes in catalogue.SIZES) for name in names}
    scope = jax.export.SymbolicScope([f"{name} >= {size}" for name, size in least.items()])
    return [
        jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(",".join(map(str, each.shape)), scope=scope), each.dtype
        )
        for each in layer.inputs
    ]


def export_layer(layer, _front_end, dynamic):
    """Give the text, and the facts of the case."""
    function = jax.jit(lambda *inputs: jax.tree.leaves(layer.function(*inputs)), keep_unused=True)
    samples = layer.samples(dynamic)
    exported = jax.export.export(function)(*(symbolic_arguments(layer) if dynamic else samples[0]))
    lowered = subprocess.run(
        [IREE_OPT, *PASSES],
        input=exported.mlir_module(),
        capture_output=True,
        text=True,
        check=False,
    )
    assert lowered.returncode == 0, lowered.stderr
    runs = [(inputs, list(map(np.asarray, function(*inputs)))) for inputs in samples]
    return lowered.stdout, {"runs": runs, **layer.tolerance}
