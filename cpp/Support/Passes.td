include "mlir/Pass/PassBase.td"

// Each option is declared here and nowhere else: tools/generate_passes.py writes the Python
// keywords and docs/passes.md from this file, and spirv-ext-compile takes its flags from the pass.

// An option that takes one of some words, the first being the default. A word that ends in a colon
// is followed by more text.
class Choice<string name, list<string> words, string description>
    : Option<name, name, "std::string", "\"" # !head(words) # "\"", description,
             "::llvm::cl::value_desc(\"" # !interleave(words, "|") # "\")"> {
  list<string> choices = words;
}

defvar target = Option<"target", "target", "std::string", /*default=*/"\"\"",
    "A preset or a #spirv.target_env. Empty means the module's own, else vulkan1.2">;
defvar overflow = Choice<"overflow", ["ieee", "saturate", "saturate:"],
    "'ieee'; 'saturate' sends overflow and infinity to the largest finite value in formats of at most 8 bits, and 'saturate:f8E4M3FN,...' in the listed formats">;
defvar denormals = Choice<"denormals", ["preserve", "flush", "exact"],
    "'preserve' keeps subnormals in every op without fast-math flags, and 'exact' in ops with flags too; 'flush' lets arithmetic on f32, bf16 and f8E8M0FNU flush them, if the device does">;
defvar emulateUnsupportedFloatTypes = Option<"emulateUnsupportedFloatTypes",
    "emulate-unsupported-float-types", "bool", /*default=*/"true",
    "Hold the float types that the target lacks in integers">;
defvar mergeTruncations = Option<"mergeTruncations", "merge-truncations", "bool",
    /*default=*/"false", "Merge two truncations even where that rounds differently">;
defvar assumeUnitInterval = Option<"assumeUnitInterval", "assume-unit-interval", "bool",
    /*default=*/"false", "Take the weight of every blend to lie in [0, 1]">;
defvar fastmath = Option<"fastmath", "fastmath", "std::string", /*default=*/"\"\"",
    "Fast-math flags to grant every float op, such as 'reassoc,contract'">;
defvar accumulate = Choice<"accumulate", ["declared", "f32"],
    "'declared', or 'f32' to run each reduction of a narrower float in f32, and round once">;
defvar sums = Choice<"sums", ["tree", "sequential"],
    "The order of float sums in reductions and scans: 'tree', which is fixed and runs in parallel, or 'sequential', which is one chain">;
defvar matmul = Choice<"matmul", ["exact", "fast"],
    "'exact', or 'fast' to let products and convolutions sum in any order, fused, in f32, on matrix units">;
defvar demoteF64 = Option<"demoteF64", "demote-f64", "bool", /*default=*/"false",
    "On a target without Float64, compute a function's inner f64 values in f32">;
defvar externalWeights = Option<"externalWeights", "external-weights", "bool",
    /*default=*/"false", "Keep the blobs of dense_resource constants out of the binary">;
defvar debugInfo = Option<"debugInfo", "debug-info", "bool", /*default=*/"false",
    "Put source lines and the names of arguments into the binary">;
defvar explain = Option<"explain", "explain", "bool", /*default=*/"false",
    "Say what each dispatch fused, its schedule, why a value was stored, and why a product did or did not get matrix units">;

defvar emittedDialects = [
  "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
  "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
  "::mlir::vector::VectorDialect", "::mlir::spirv_ext::SpirvExtDialect"
];

def ConvertToSpirv : Pass<"spirv-ext-convert-to-spirv"> {
  let summary = "Convert to the SPIR-V dialect";
  let description = [{
    Converts with upstream's patterns, and with ours where those are wrong or
    absent. A small float is stored as the integer of its width. An integer type
    that the target lacks is held in 32 bits, and is right under every op.

    The pass does not compute with small floats: run `spirv-ext-emulate-floats`
    first. When it converts `math`, it also expands the float ops that a device
    has no instruction for, or that its instruction would get wrong; on f64 that
    needs `Int64`. Fast-math flags stay on the new ops as `spirv_ext.fastmath`,
    for `spirv-ext-float-controls`. Kernels get stock's calling convention,
    which on OpenCL has 32-bit pointers.

    `dialects=X` converts whatever stock `convert-X-to-spirv` converts correctly,
    along with the ops that those expand into; `gpu` takes the whole of each
    `gpu.module`. An op of a chosen dialect that cannot be converted is an error.
    That includes these, which stock converts to wrong code: 64-bit types and f16
    arithmetic on a target that lacks them, atomics on less than 32 bits, float
    minima and maxima across threads, and vector accesses to widened elements.

    ```mlir
    %one = arith.constant 1.0 : f8E4M3
    // becomes
    %one = spirv.Constant 56 : i8
    ```
  }];
  let options = [
    ListOption<"dialects", "dialects", "std::string",
        "The dialects to convert, of arith, cf, complex, func, gpu, index, math, memref, scf, spirv_ext, tensor, ub and vector. Empty means all">,
    emulateUnsupportedFloatTypes,
    Option<"emulateLT32BitScalarTypes", "emulate-lt-32-bit-scalar-types", "bool",
        /*default=*/"true", "Hold in 32 bits the narrow types that the target lacks">,
    target
  ];
  let dependentDialects = emittedDialects # ["::mlir::complex::ComplexDialect"];
}

def EmulateFloats : Pass<"spirv-ext-emulate-floats"> {
  let summary = "Compute with small floats in integers and f32";
  let description = [{
    Rewrites every `arith` and `math` op on a float narrower than f32, on
    scalars, vectors and tensors, so that it gives the exact result, rounded
    once. Small floats remain only in ops that move bits. The output uses
    upstream dialects alone, so it suits other back ends too.

    ```mlir
    %y = arith.extf %x : bf16 to f32
    // becomes
    %bits = arith.bitcast %x : bf16 to i16
    %wide = arith.extui %bits : i16 to i32
    %high = arith.shli %wide, %c16 : i32
    %y = arith.bitcast %high : i32 to f32
    ```
  }];
  let options = [overflow, denormals, target];
  let dependentDialects = emittedDialects;
}

def FloatControls : Pass<"spirv-ext-float-controls"> {
  let summary = "State strictness and fast-math as the target allows";
  let description = [{
    Makes each float instruction of a `spirv.module` as strict as its
    `spirv_ext.fastmath` flags say; one without flags is fully strict, so the
    pass also mends a module that stock passes made. It adds what it uses to the
    module's requirements. Without any target it goes by the module's memory
    model: `opencl` for OpenCL, else `vulkan1.2`.
  }];
  let options = [target];
  let dependentDialects = ["::mlir::spirv_ext::SpirvExtDialect"];
}

def FoldCasts : Pass<"spirv-ext-fold-casts"> {
  let summary = "Fold chains of float casts without changing a value";
  let description = [{
    A cast of an exact `arith.extf` becomes its source, one `arith.truncf` or one
    `arith.extf`, according to the values that each format holds. Two truncations
    merge where that changes nothing, as when both round in one direction; and
    otherwise only if both have `contract`, or under `merge-truncations`.
    Give it the same `overflow` as `spirv-ext-emulate-floats`.

    ```mlir
    %wide = arith.extf %x : f8E4M3FN to f32
    %y = arith.truncf %wide : f32 to f16
    // becomes
    %y = arith.extf %x : f8E4M3FN to f16
    ```
  }];
  let options = [mergeTruncations, overflow];
  let statistics = [Statistic<"foldCount", "folded", "Casts that were folded">];
}

def FormMix : Pass<"spirv-ext-form-mix"> {
  let summary = "Turn linear blends into CL.mix or GL.FMix";
  let description = [{
    Finds `x + (y - x) * a` and `x * (1 - a) + y * a` on f32 and f64, in any
    operand order. Every op of the blend must have these flags:

    | Instruction | From `x + (y - x) * a` | From `x * (1 - a) + y * a` |
    |---|---|---|
    | `GL.FMix` | `reassoc,contract,nnan,ninf,nsz` | the same |
    | `CL.mix` | `contract,afn` | `reassoc,contract,nnan,ninf,nsz,afn` |

    `CL.mix` also needs `a` in [0, 1]: a constant, a clamp, or the option.
  }];
  let options = [assumeUnitInterval, target];
  let statistics = [Statistic<"blendCount", "blends", "Blends that became one op">];
  let dependentDialects = ["::mlir::spirv_ext::SpirvExtDialect"];
}

def Pipeline : Pass<"spirv-ext-pipeline", "::mlir::ModuleOp"> {
  let summary = "Compile kernels and tensor functions to one spirv.module";
  let description = [{
    Runs every stage in order. It leaves one `spirv.module`, with the launch
    description in `spirv_ext.launch`; `compile` is this pass and serialization.
  }];
  let options = [target, overflow, denormals, emulateUnsupportedFloatTypes,
                 mergeTruncations, assumeUnitInterval, fastmath, matmul, accumulate,
                 sums, demoteF64, externalWeights, debugInfo, explain];
}

def UpdateVce : Pass<"spirv-ext-update-vce"> {
  let summary = "Deduce the version, capabilities and extensions of each spirv.module";
  let description = [{
    As upstream's `spirv-update-vce`, and it also deduces FloatControls2 from
    fast-math modes and defaults. A use that the target lacks is an error.
  }];
  let options = [target];
  let dependentDialects = ["::mlir::spirv_ext::SpirvExtDialect"];
}

// The stages of spirv-ext-pipeline that make sense only inside it, in its order.

defvar stageDialects = emittedDialects # [
  "::mlir::affine::AffineDialect", "::mlir::cf::ControlFlowDialect",
  "::mlir::complex::ComplexDialect", "::mlir::func::FuncDialect", "::mlir::gpu::GPUDialect",
  "::mlir::linalg::LinalgDialect", "::mlir::memref::MemRefDialect", "::mlir::ub::UBDialect"
];

class Stage<string name, string anchor, string job, list<Option> stageOptions = []>
    : Pass<"spirv-ext-" # name, anchor> {
  let summary = job;
  let options = stageOptions;
  let dependentDialects = stageDialects;
}

defvar onModule = "::mlir::ModuleOp";
defvar onKernels = "::mlir::gpu::GPUModuleOp";

def GatherKernels : Stage<"gather-kernels", onModule,
    "Keep the kernels and tensor functions, with calls inlined and branches structured">;
def OutlineLaunches : Stage<"outline-launches", onModule,
    "Give each launch, parallel loop and stretch of scalar code on buffers its own kernel", [sums]> {
  let statistics = [Statistic<"kernelCount", "kernels", "Kernels that were made">];
}
def RaiseBuffers : Stage<"raise-buffers", onModule,
    "Make each host function a tensor function that returns the arrays which it changes"> {
  let statistics = [Statistic<"functionCount", "functions", "Functions that had buffers">];
}
def LowerTosa : Stage<"lower-tosa", onModule, "Restate TOSA in linalg, tensor and scf">;
def NormalizeInput : Stage<"normalize-input", onModule,
    "Restate what front ends write in a few kinds of op, on integers without a sign",
    [accumulate, sums]>;
def FormAttention : Stage<"form-attention", onModule,
    "Find attention among fast products, and split the keys of that which has few queries", [matmul]> {
  let statistics = [Statistic<"foundCount", "found", "Chains of ops that became attention">,
                    Statistic<"splitCount", "split", "Attention ops whose keys may be split">];
}
def SetPrecision : Stage<"set-precision", onModule,
    "Apply the options that change what float ops mean", [fastmath, matmul, accumulate, demoteF64]>;
def BufferizeLoops : Stage<"bufferize-loops", onModule,
    "Put the parallel loops and vector code of tensor functions on buffers"> {
  let dependentDialects = stageDialects # ["::mlir::bufferization::BufferizationDialect"];
  let statistics = [Statistic<"functionCount", "functions", "Functions that had such code">];
}
def CheckTypes : Stage<"check-types", onModule,
    "Refuse the types and constants that the target cannot hold", [emulateUnsupportedFloatTypes]>;
def LowerToLoops : Stage<"lower-to-loops", onModule,
    "Leave only scf.for, scf.while and scf.if as control flow">;
def PackFactors : Stage<"pack-factors", onModule,
    "Copy the factors of large fast products into the form that matrix units load best"> {
  let statistics = [Statistic<"productCount", "products", "Products that got such copies">];
}
def SplitReductions : Stage<"split-reductions", onModule,
    "Fix the order of each sum, and split the reductions that have too few results", [sums]> {
  let statistics = [Statistic<"splitCount", "split", "Reductions that were split">];
}
def FormDispatches : Stage<"form-dispatches", onModule,
    "Decide what is stored, and make each tensor function a program of dispatches"> {
  let statistics = [Statistic<"dispatchCount", "dispatches", "Dispatches that were formed">];
}
def PlanBuffers : Stage<"plan-buffers", onModule,
    "Drop needless copies, and free each buffer after its last use"> {
  let statistics = [Statistic<"copyCount", "copies", "Copies that remain">];
}
def GenerateKernels : Stage<"generate-kernels", onModule,
    "Turn the function of each dispatch into a kernel", [denormals]> {
  let statistics = [Statistic<"kernelCount", "kernels", "Kernels that were generated">];
}
def LowerReports : Stage<"lower-reports", onModule,
    "Let the assertions and prints of the user's kernels write to a buffer"> {
  let statistics = [Statistic<"reportCount", "reports", "Assertions and prints">];
}
def UnrollVectors : Stage<"unroll-vectors", onKernels,
    "Leave vectors only in contiguous loads and stores">;
def FuseProducts : Stage<"fuse-products", onKernels,
    "Fuse products into sums, where flags allow"> {
  let statistics = [Statistic<"fusionCount", "fused", "Products that were fused">];
}
def FactorScales : Stage<"factor-scales", onKernels,
    "Take a shared block scale out of a sum of products, where flags allow"> {
  let statistics = [Statistic<"scaleCount", "factored", "Sums whose scale was taken out">];
}
def LowerKernels : Stage<"lower-kernels", onModule,
    "Turn arguments, memory, ids and collectives into SPIR-V on whole words", [debugInfo]> {
  let statistics = [Statistic<"sharedBytes", "workgroup-bytes", "Bytes of workgroup memory, in all kernels">];
}
def SplitComplex : Stage<"split-complex", onKernels, "Hold each complex number in two floats">;
def WriteDescription : Stage<"write-description", onModule,
    "Replace the programs by the launch description", [externalWeights, denormals]>;
def GuardArithmetic : Stage<"guard-arithmetic", onKernels,
    "Run chains of f32 ops on the device's instructions, behind one test", [denormals]> {
  let statistics = [Statistic<"chainCount", "chains", "Chains that got a test">];
}
def OutlineExpansions : Stage<"outline-expansions", onKernels,
    "Move repeated ops that are about to be expanded into shared functions", [denormals]> {
  let statistics = [Statistic<"functionCount", "functions", "Functions that were made">];
}
def EmulateFloatsInKernels : Stage<"emulate-floats-in-kernels", onKernels,
    "Do what spirv-ext-emulate-floats does, and decode pairs with SPIR-V ops in loops",
    [overflow, denormals]>;
def ExpandMath : Stage<"expand-math", onKernels,
    "Expand the ops on f32 and f64 that a device would get wrong">;
def ConvertKernels : Stage<"convert-kernels", onModule,
    "Convert the kernels to the SPIR-V dialect, and declare their entry points">;
