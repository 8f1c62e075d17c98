"""Small functions that hold one op each, for every op of the dialects that stock MLIR converts."""

import importlib
import itertools
import re

from mlir import ir

from conformance.float_ops import FLOAT_PREDICATES
from conformance.integer_ops import INTEGER_PREDICATES

DIALECTS = [
    "arith",
    "cf",
    "func",
    "gpu",
    "index",
    "math",
    "memref",
    "scf",
    "tensor",
    "ub",
    "vector",
]
SCALARS = ["i1", "i8", "i16", "i32", "i64", "index", "f16", "f32", "f64"]

# An operand `%name:type` becomes an argument. In these forms $A and $B are any two types of one
# shape; each op of arith, index and math takes those that parse.
ELEMENTWISE = [
    "%a:$A : $A",
    "%a:$A, %b:$A",
    "%a:$A, %b:$A : $A",
    "%a:$A, %b:$A, %c:$A : $A",
    "%a:$A to [%b:$A, %c:$A] : $A",
    "%c:i1, %a:$A, %b:$A : $A",
    "%a:$A : $A to $B",
    "%a:$A, %b:$B : $A, $B",
    "%a:$A, %b:$A : $A, $B",
]
PREDICATES = {
    "arith.cmpf": [f"{name}, %a:$A, %b:$A : $A" for name in FLOAT_PREDICATES],
    "arith.cmpi": [f"{name}, %a:$A, %b:$A : $A" for name in INTEGER_PREDICATES],
    "index.cmp": [f"{name}(%a:$A, %b:$A)" for name in INTEGER_PREDICATES],
}

# Here $T is any scalar type, and $1 a literal of it. An op may be tested by another's line.
_OTHERS = """
arith.constant $1 : $T
arith.constant true
arith.constant dense<$1> : vector<3x$T>
arith.constant dense<$1> : vector<1x$T>
arith.constant dense<$1> : tensor<1x$T>
arith.constant dense<[[$1, $0], [$0, $0]]> : tensor<2x2x$T>
arith.bitcast %a:tensor<4xi32> : tensor<4xi32> to tensor<4xf32>
arith.bitcast %a:tensor<4xf16> : tensor<4xf16> to tensor<4xi16>
arith.bitcast %a:tensor<4xf8E5M2> : tensor<4xf8E5M2> to tensor<4xi8>
arith.bitcast %a:tensor<1xf32> : tensor<1xf32> to tensor<1xi32>
arith.select %c:vector<3xi1>, %a:vector<3x$T>, %b:vector<3x$T> : vector<3xi1>, vector<3x$T>
arith.select %c:i1, %a:tensor<3x$T>, %b:tensor<3x$T> : tensor<3x$T>
arith.addi %a:$T, %b:$T overflow<nsw> : $T
arith.truncf %a:f32 toward_zero : f32 to f16
arith.truncf %a:f64 to_nearest_even : f64 to f32
arith.scaling_extf %a:f16, %b:f16 : f16, f16 to f32
arith.scaling_truncf %a:f32, %b:f32 : f32, f32 to f16
cf.assert %c:i1, "no"
cf.br ^a(%a:$T : $T) ^a(%x: $T):
cf.cond_br %c:i1, ^a(%a:$T : $T), ^b ^a(%x: $T): return ^b:
cf.switch %c:i32 : i32, [default: ^a, 1: ^a] ^a:
func.call @callee() : () -> ()
func.constant @callee : () -> ()
%f = func.constant @callee : () -> () func.call_indirect %f() : () -> ()
gpu.all_reduce add %a:$T uniform {} : ($T) -> $T
gpu.all_reduce maxsi %a:$T {} : ($T) -> $T
gpu.all_reduce minnumf %a:$T {} : ($T) -> $T
gpu.subgroup_reduce mul %a:$T : ($T) -> $T
gpu.subgroup_reduce minui %a:$T uniform : ($T) -> $T
gpu.subgroup_reduce maximumf %a:$T : ($T) -> $T
gpu.subgroup_reduce add %a:$T cluster(size = 4) : ($T) -> $T
gpu.subgroup_reduce add %a:vector<2x$T> : (vector<2x$T>) -> vector<2x$T>
gpu.barrier
gpu.block_dim x
gpu.block_id y
gpu.global_id z
gpu.grid_dim x
gpu.thread_id x
gpu.lane_id
gpu.num_subgroups : index
gpu.subgroup_id : index
gpu.subgroup_size : index
gpu.printf "%d", %a:i32 : i32
gpu.rotate %a:$T, 1, 16 : $T
gpu.rotate %a:$T, 1, 32 : $T
%w = arith.constant 32 : i32 gpu.shuffle xor %a:$T, %b:i32, %w : $T
%w = arith.constant 32 : i32 gpu.shuffle up %a:$T, %b:i32, %w : $T
%w = arith.constant 32 : i32 gpu.shuffle idx %a:$T, %b:i32, %w : $T
gpu.subgroup_broadcast %a:$T, first_active_lane : $T
gpu.subgroup_mma_constant_matrix %a:$T : $C
gpu.subgroup_mma_load_matrix %m:$M[%i:index] {leadDimension = 16 : index} : $M -> $C
$c gpu.subgroup_mma_store_matrix %c, %m:$M[%i:index] {leadDimension = 16 : index} : $C, $M
$c gpu.subgroup_mma_elementwise addf %c, %c : ($C, $C) -> $C
$c gpu.subgroup_mma_elementwise mulf %c, %c : ($C, $C) -> $C
$c gpu.subgroup_mma_extract_thread_local %c[%zero] : $C -> $T
$c gpu.subgroup_mma_insert_thread_local %b:$T, %c[%zero] : $T, $C -> $C
$c $a $b gpu.subgroup_mma_compute %x, %y, %c : $X, $Y -> $C
index.bool.constant true
index.constant 3
index.sizeof
memref.alloc() : memref<4x$T, #spirv.storage_class<Workgroup>>
memref.alloca() : memref<4x$T, #spirv.storage_class<Function>>
memref.dealloc %m:$W : $W
memref.assume_alignment %m:$M, 16 : $M
memref.atomic_rmw addi %a:$T, %m:$M[%i:index] : ($T, $M) -> $T
memref.atomic_rmw maxs %a:$T, %m:$W[%i:index] : ($T, $W) -> $T
memref.atomic_rmw addf %a:$T, %m:$M[%i:index] : ($T, $M) -> $T
memref.cast %m:$M : $M to memref<?x$T, $S>
memref.copy %m:$M, %n:$M : $M to $M
memref.dim %m:$M, %i:index : $M
memref.rank %m:$M : $M
memref.extract_aligned_pointer_as_index %m:$M : $M -> index
memref.load %m:$M[%i:index] : $M
memref.load %m:$W[%i:index] {nontemporal = true} : $W
memref.store %a:$T, %m:$M[%i:index] : $M
memref.load %m:memref<4xvector<4x$T>,$S>[%i:index] : memref<4xvector<4x$T>, $S>
memref.memory_space_cast %m:$W : $W to memref<256x$T, #spirv.storage_class<Generic>>
memref.reinterpret_cast %m:$M to offset: [0], sizes: [256], strides: [1] : $M to $M
memref.subview %m:$M[0] [4] [1] : $M to memref<4x$T, strided<[1]>, $S>
scf.execute_region { scf.yield }
scf.for %k = %a:$T to %b:$T step %c:$T : $T {}
scf.for %k = %i:index to %j:index step %j iter_args(%x = %a:$T) -> $T { scf.yield %x : $T }
scf.if %c:i1 -> $T { scf.yield %a:$T : $T } else { scf.yield %b:$T : $T }
scf.index_switch %i:index default { scf.yield }
scf.while (%x = %a:$T) : ($T) -> $T { scf.condition(%c:i1) %x : $T } do { ^a(%y: $T): scf.yield %y : $T }
tensor.bitcast %a:tensor<4xi32> : tensor<4xi32> to tensor<4xf32>
tensor.bitcast %a:tensor<4x$T> : tensor<4x$T> to tensor<4x$T>
tensor.dim %t:tensor<2x$T>, %i:index : tensor<2x$T>
tensor.rank %t:tensor<2x$T> : tensor<2x$T>
tensor.cast %a:tensor<4x$T> : tensor<4x$T> to tensor<?x$T>
%t = arith.constant dense<[$1, $0]> : tensor<2x$T> tensor.extract %t[%i:index] : tensor<2x$T>
%t = arith.constant dense<$1> : tensor<2x$T> tensor.extract %t[%i:index] : tensor<2x$T>
tensor.extract %t:tensor<2x2x$T>[%i:index, %i] : tensor<2x2x$T>
tensor.from_elements %a:$T : tensor<1x$T>
tensor.insert %a:$T into %t:tensor<2x$T>[%i:index] : tensor<2x$T>
tensor.splat %a:$T : tensor<2x$T>
ub.poison : $T
ub.poison : vector<4x$T>
ub.unreachable ^a:
vector.bitcast %v:vector<2x$T> : vector<2x$T> to vector<1xi64>
vector.bitcast %v:$V : $V to vector<2xf32>
vector.bitcast %v:$V : $V to vector<1xi32>
vector.bitcast %v:$V : $V to vector<4xi32>
vector.broadcast %a:$T : $T to $V
vector.broadcast %a:$T : $T to vector<1x$T>
vector.constant_mask [2] : vector<4xi1>
vector.create_mask %i:index : vector<4xi1>
vector.deinterleave %v:$V : $V -> vector<2x$T>
vector.extract %v:$V[1] : $T from $V
vector.extract %v:$V[-1] : $T from $V
vector.extract %v:$V[%i:index] : $T from $V
vector.extract_strided_slice %v:$V {offsets = [1], sizes = [2], strides = [1]} : $V to vector<2x$T>
%p = arith.constant -1 : index vector.extract %v:$V[%p] : $T from $V
vector.fma %u:$V, %v:$V, %w:$V : $V
vector.from_elements %a:$T, %b:$T : vector<2x$T>
vector.insert %a:$T, %v:$V[1] : $T into $V
vector.insert %a:$T, %v:$V[-1] : $T into $V
vector.insert %a:$T, %v:$V[%i:index] : $T into $V
vector.insert_strided_slice %u:vector<2x$T>, %v:$V {offsets = [1], strides = [1]} : vector<2x$T> into $V
vector.interleave %u:vector<2x$T>, %v:vector<2x$T> : vector<2x$T> -> $V
vector.load %m:$M[%i:index] : $M, $V
vector.store %v:$V, %m:$M[%i:index] : $M, $V
vector.reduction <add>, %v:$V : $V into $T
vector.reduction <mul>, %v:$V, %a:$T : $V into $T
vector.reduction <maxsi>, %v:$V : $V into $T
vector.reduction <minimumf>, %v:$V : $V into $T
vector.shape_cast %v:vector<1x1x$T> : vector<1x1x$T> to vector<1x$T>
vector.shuffle %u:$V, %v:$V [7, 0, 2] : $V, $V
vector.shuffle %u:$V, %v:$V [-1, 0] : $V, $V
vector.shape_cast %v:$V : $V to $V
vector.step : vector<4xindex>
vector.to_elements %v:$V : $V
vector.transpose %v:$V, [0] : $V to $V
"""
_SHORTHANDS = {
    "$c": "%zero = arith.constant 0 : index %c = gpu.subgroup_mma_constant_matrix %a:$T : $C",
    "$a": "%x = gpu.subgroup_mma_constant_matrix %a : $X",
    "$b": "%y = gpu.subgroup_mma_constant_matrix %a : $Y",
    "$C": '!gpu.mma_matrix<16x16x$T, "COp">',
    "$X": '!gpu.mma_matrix<16x16x$T, "AOp">',
    "$Y": '!gpu.mma_matrix<16x16x$T, "BOp">',
    "$M": "memref<256x$T,$S>",
    "$W": "memref<256x$T,#spirv.storage_class<Workgroup>>",
    "$V": "vector<4x$T>",
}
_OPERAND = re.compile(r"(%\w+):(\w+(?:<[^ \[]*>)?)")


def op_names(dialect):
    classes = vars(importlib.import_module(f"mlir.dialects._{dialect}_ops_gen")).values()
    return sorted({x.OPERATION_NAME for x in classes if hasattr(x, "OPERATION_NAME")})


def function(line):
    arguments = ", ".join(f"{name}: {type}" for name, type in dict(_OPERAND.findall(line)).items())
    body = _OPERAND.sub(r"\1", line)
    if "gpu." not in line:
        callee = "func.func private @callee() { return }" * ("@callee" in line)
        return f"func.func @f({arguments}) {{ {body}\nreturn }} {callee}"
    abi = "spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [32, 1, 1]>"
    return f"gpu.module @m {{ gpu.func @f({arguments}) kernel attributes {{{abi}}} {{ {body}\ngpu.return }} }}"


def _parses(line):
    try:
        ir.Module.parse(function(line.replace("$S", "0")))
    except ir.MLIRError:
        return False
    return True


def _elementwise(name):
    for form in PREDICATES.get(name, ELEMENTWISE):
        for a, b in itertools.product(SCALARS, SCALARS if "$B" in form else ["i1"]):
            scalar, vector = (
                f"{name} {form}".replace("$A", shape.format(a)).replace("$B", shape.format(b))
                for shape in ("{}", "vector<3x{}>")
            )
            if _parses(scalar):
                yield from filter(_parses, [scalar, vector])


def _others(name):
    for line in _OTHERS.splitlines():
        if re.findall(r"(?:^|[^=] )([a-z]+\.[\w.]+)", line)[:1] != [name]:
            continue
        for short, text in _SHORTHANDS.items():
            line = line.replace(short, text)
        for type in SCALARS:
            point = ".0" * type.startswith("f")
            yield line.replace("$T", type).replace("$1", f"1{point}").replace("$0", f"0{point}")


def instances(name):
    """Valid uses of an op, in which `$S` is the storage class of a buffer. It needs a context."""
    lines = [*filter(_parses, dict.fromkeys(_others(name)))]
    return [*lines, *_elementwise(name)] if name.startswith(("arith", "index", "math")) else lines
