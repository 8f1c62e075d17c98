# Generated from cpp/Support/Passes.td by tools/generate_passes.py.
from typing import Literal, TypedDict


class Options(TypedDict, total=False):
    overflow: str
    denormals: Literal['preserve', 'flush', 'exact']
    emulate_unsupported_float_types: bool
    merge_truncations: bool
    assume_unit_interval: bool
    fastmath: str
    matmul: Literal['exact', 'fast']
    accumulate: Literal['declared', 'f32']
    sums: Literal['tree', 'sequential']
    demote_f64: bool
    external_weights: bool
    debug_info: bool


# The default of each, and its meaning.
DECLARED: dict[str, tuple[str | bool, str]] = {
    'overflow': ('ieee', "'ieee'; 'saturate' sends overflow and infinity to the largest finite value in formats of at most 8 bits, and 'saturate:f8E4M3FN,...' in the listed formats"),
    'denormals': ('preserve', "'preserve' keeps subnormals in every op without fast-math flags, and 'exact' in ops with flags too; 'flush' lets arithmetic on f32, bf16 and f8E8M0FNU flush them, if the device does"),
    'emulate_unsupported_float_types': (True, 'Hold the float types that the target lacks in integers'),
    'merge_truncations': (False, 'Merge two truncations even where that rounds differently'),
    'assume_unit_interval': (False, 'Take the weight of every blend to lie in [0, 1]'),
    'fastmath': ('', "Fast-math flags to grant every float op, such as 'reassoc,contract'"),
    'matmul': ('exact', "'exact', or 'fast' to let products and convolutions sum in any order, fused, in f32, on matrix units"),
    'accumulate': ('declared', "'declared', or 'f32' to run each reduction of a narrower float in f32, and round once"),
    'sums': ('tree', "The order of float sums in reductions and scans: 'tree', which is fixed and runs in parallel, or 'sequential', which is one chain"),
    'demote_f64': (False, "On a target without Float64, compute a function's inner f64 values in f32"),
    'external_weights': (False, 'Keep the blobs of dense_resource constants out of the binary'),
    'debug_info': (False, 'Put source lines and the names of arguments into the binary'),
}
