"""Whatever a stock `convert-X-to-spirv` converts correctly, `dialects=X` converts."""

import re

import pytest
from mlir import ir
from mlir.passmanager import PassManager
from support.stock_ops import DIALECTS, function, instances, op_names

import mlir_spirv_ext  # noqa: F401, for its passes

SUBGROUPS = """Groups, GroupNonUniformArithmetic, GroupNonUniformClustered, GroupNonUniformShuffle,
    GroupNonUniformShuffleRelative, GroupNonUniformRotateKHR"""
TYPES = "Int8, Int16, Int64, Float16, Float64"
STORAGE = "StorageBuffer8BitAccess, StorageBuffer16BitAccess"
# The capabilities, the extensions and the storage class of a buffer.
TARGETS = {
    "bare": ("Shader", "", "StorageBuffer"),
    "rich": (
        f"Shader, {TYPES}, {SUBGROUPS}, {STORAGE}, CooperativeMatrixKHR",
        "SPV_KHR_subgroup_rotate, SPV_KHR_cooperative_matrix, SPV_KHR_non_semantic_info",
        "StorageBuffer",
    ),
    "opencl": (
        f"Kernel, Addresses, GenericPointer, {TYPES}, {SUBGROUPS}",
        "SPV_KHR_subgroup_rotate",
        "CrossWorkgroup",
    ),
}

# Where stock's result is wrong, so that we refuse: a target, and a pattern for the op.
STOCK_IS_WRONG = [
    ("bare", r"[if]64|f16"),  # It computes these in 32 bits.
    ("bare", r"vector.load.*xi(8|16)"),  # It reads a word for each lane.
    (".*", r"atomic_rmw.*xi(8|16)"),  # It changes the whole word, or uses a width that has none.
    (".*", r"_reduce m\w+f "),  # The instructions drop NaN and confuse the zeros.
    (".*", r"vector.store.*xindex"),  # It aborts.
]


def converts(pipeline, name, lines, target):
    capabilities, extensions, storage = TARGETS[target]
    environment = f"#spirv.vce<v1.6, [{capabilities}], [{extensions}]>, #spirv.resource_limits<>"
    functions = "\n".join(
        re.sub(r"@(\w+)", rf"@\g<1>{number}", function(line)) for number, line in enumerate(lines)
    ).replace("$S", f"#spirv.storage_class<{storage}>")
    module = ir.Module.parse(
        f"module attributes {{spirv.target_env = #spirv.target_env<{environment}>}} {{ {functions} }}"
    )
    try:
        PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
    except ir.MLIRError:
        return False
    # Stock converts a copy of a gpu.module.
    ops = [op.operation for op in module.body.operations if op.operation.name != "gpu.module"]
    return bool(ops) and not any(re.search(rf"\b{name}\b", str(op)) for op in ops)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_we_convert_what_stock_does(dialect):
    ours, stock = f"spirv-ext-convert-to-spirv{{dialects={dialect}}}", f"convert-{dialect}-to-spirv"
    missing = []
    with ir.Context() as context:
        context.enable_multithreading(False)
        for name in op_names(dialect):
            every = instances(name)
            assert every or dialect not in ("arith", "index", "math"), f"no form suits {name}"
            for target in TARGETS:
                wrong = [pattern for where, pattern in STOCK_IS_WRONG if re.match(where, target)]
                lines = [x for x in every if not any(re.search(pattern, x) for pattern in wrong)]
                if lines and not converts(ours, name, lines, target):
                    missing += [
                        f"{target}: {line}"
                        for line in lines
                        if not converts(ours, name, [line], target)
                        and converts(stock, name, [line], target)
                    ]
    assert not missing, "\n".join(missing)
