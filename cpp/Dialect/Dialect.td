include "Enums.td"
include "mlir/Dialect/Arith/IR/ArithBase.td"
include "mlir/Dialect/Arith/IR/ArithOpsInterfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def SpirvExtDialect : Dialect {
  let name = "spirv_ext";
  let summary = "What the SPIR-V dialect of MLIR 22 cannot say";
  let cppNamespace = "::mlir::spirv_ext";
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::spirv::SPIRVDialect"];
  let hasOperationAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
}

class SpirvExtEnumAttr<EnumInfo info, string mnemonic>
    : EnumAttr<SpirvExtDialect, info, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

def CapabilityAttr : SpirvExtEnumAttr<Capability, "capability">;
def ExtensionAttr : SpirvExtEnumAttr<Extension, "extension">;
def FactAttr : SpirvExtEnumAttr<Fact, "fact">;
def FastMathModeAttr : SpirvExtEnumAttr<FastMathMode, "fastmath_mode">;

def FastMathDefaultAttr : AttrDef<SpirvExtDialect, "FastMathDefault"> {
  let mnemonic = "fastmath_default";
  let summary = "The FPFastMathDefault execution mode for one float type";
  let parameters = (ins "::mlir::Type":$floatType,
                        EnumParameter<FastMathMode>:$mode);
  let assemblyFormat = "`<` $floatType `,` $mode `>`";
}

def MixOp : Op<SpirvExtDialect, "mix", [
    Pure, SameOperandsAndResultType,
    DeclareOpInterfaceMethods<ArithFastMathInterface>
  ] # ElementwiseMappable.traits> {
  let summary = "linear blend";
  let description = [{
    Computes `x + (y - x) * a`, for `a` in [0, 1]. A device may fuse the
    product into the sum.
  }];
  let arguments = (ins
    FloatLike:$x, FloatLike:$y, FloatLike:$a,
    DefaultValuedAttr<Arith_FastMathAttr,
                      "::mlir::arith::FastMathFlags::none">:$fastmath);
  let results = (outs FloatLike:$result);
  let assemblyFormat = [{
    $x `,` $y `,` $a (`fastmath` `` $fastmath^)? attr-dict `:` type($result)
  }];
}

def StochasticTruncFOp : Op<SpirvExtDialect, "stochastic_truncf", [
    Pure, SameOperandsAndResultShape] # ElementwiseMappable.traits> {
  let summary = "rounds to a narrower float, up with a chance that grows with the remainder";
  let arguments = (ins TypeOrValueSemanticsContainer<F32, "f32">:$x,
                       TypeOrValueSemanticsContainer<I32, "i32">:$bits);
  let results = (outs FloatLike:$result);
  let assemblyFormat = "$x `,` $bits attr-dict `:` type($x) `,` type($bits) `to` type($result)";
  let hasVerifier = 1;
}

def AttentionOp : Op<SpirvExtDialect, "attention", [Pure, AttrSizedOperandSegments]> {
  let summary = "scaled dot-product attention, in memory that is linear in the length";
  let description = [{
    The last three dimensions of each operand are the heads, the queries or
    keys, and the depth. docs/numerics.md defines the results, bit for bit.
  }];
  let arguments = (ins
    RankedTensorOf<[AnyFloat]>:$query, RankedTensorOf<[AnyFloat]>:$key,
    RankedTensorOf<[AnyFloat]>:$value, F32:$scale, Optional<RankedTensorOf<[I1]>>:$mask,
    Optional<RankedTensorOf<[AnyFloat]>>:$bias, UnitAttr:$causal);
  let results = (outs RankedTensorOf<[AnyFloat]>:$output, RankedTensorOf<[F32]>:$log_sums);
  let assemblyFormat = [{
    $query `,` $key `,` $value `scale` $scale (`mask` $mask^)? (`bias` $bias^)?
    (`causal` $causal^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

include "ProgramOps.td"
