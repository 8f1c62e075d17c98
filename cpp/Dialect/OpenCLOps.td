// The OpenCL.std instructions that we emit and MLIR 22 lacks. They join the
// SPIR-V dialect itself, because a `spirv.func` may hold no other ops.

include "mlir/Dialect/SPIRV/IR/SPIRVBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class OpenCLOp<string mnemonic, int number, list<Trait> traits>
    : Op<SPIRV_Dialect, "CL." # mnemonic, [Pure] # traits> {
  let cppNamespace = "::mlir::spirv_ext";
  let extraClassDeclaration =
      "static constexpr uint32_t kInstruction = " # number # ";";
}

class OpenCLUnaryOp<string mnemonic, int number, Type element>
    : OpenCLOp<mnemonic, number, [AllTypesMatch<["x", "result"]>]> {
  let arguments = (ins SPIRV_ScalarOrVectorOf<element>:$x);
  let results = (outs SPIRV_ScalarOrVectorOf<element>:$result);
  let assemblyFormat = "$x attr-dict `:` type($x)";
}

def CL_CbrtOp : OpenCLUnaryOp<"cbrt", 11, SPIRV_Float>;
def CL_ErfcOp : OpenCLUnaryOp<"erfc", 17, SPIRV_Float>;
def CL_Exp2Op : OpenCLUnaryOp<"exp2", 20, SPIRV_Float>;
def CL_Expm1Op : OpenCLUnaryOp<"expm1", 22, SPIRV_Float>;
def CL_Log2Op : OpenCLUnaryOp<"log2", 38, SPIRV_Float>;
def CL_Log10Op : OpenCLUnaryOp<"log10", 39, SPIRV_Float>;
def CL_Log1pOp : OpenCLUnaryOp<"log1p", 40, SPIRV_Float>;
def CL_ClzOp : OpenCLUnaryOp<"clz", 151, SPIRV_Integer>;
def CL_CtzOp : OpenCLUnaryOp<"ctz", 152, SPIRV_Integer>;
def CL_PopcountOp : OpenCLUnaryOp<"popcount", 166, SPIRV_Integer>;

def CL_FmodOp : OpenCLOp<"fmod", 29, [AllTypesMatch<["x", "y", "result"]>]> {
  let arguments = (ins SPIRV_ScalarOrVectorOf<SPIRV_Float>:$x,
                       SPIRV_ScalarOrVectorOf<SPIRV_Float>:$y);
  let results = (outs SPIRV_ScalarOrVectorOf<SPIRV_Float>:$result);
  let assemblyFormat = "$x `,` $y attr-dict `:` type($x)";
}
