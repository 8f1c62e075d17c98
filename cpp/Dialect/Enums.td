include "mlir/IR/EnumAttr.td"

def Capability : I32Enum<"Capability", "a SPIR-V capability", [
    I32EnumCase<"FloatControls2", 6029>]> {
  let cppNamespace = "::mlir::spirv_ext";
}

def Extension : I32Enum<"Extension", "a SPIR-V extension", [
    I32EnumCase<"SPV_KHR_float_controls2", 0>]> {
  let cppNamespace = "::mlir::spirv_ext";
}

def Fact : I32Enum<"Fact", "what a device does, where no capability of SPIR-V says so", [
    I32EnumCase<"DenormPreserveF32", 0>,
    I32EnumCase<"BasicOpsKeepSubnormals", 1>]> {
  let cppNamespace = "::mlir::spirv_ext";
}

def FastMathMode : I32BitEnum<"FastMathMode", "an FPFastMathMode mask", [
    I32BitEnumCaseNone<"None">,
    I32BitEnumCaseBit<"NotNaN", 0>,
    I32BitEnumCaseBit<"NotInf", 1>,
    I32BitEnumCaseBit<"NSZ", 2>,
    I32BitEnumCaseBit<"AllowRecip", 3>,
    I32BitEnumCaseBit<"Fast", 4>,
    I32BitEnumCaseBit<"AllowContract", 16>,
    I32BitEnumCaseBit<"AllowReassoc", 17>,
    I32BitEnumCaseBit<"AllowTransform", 18>]> {
  let cppNamespace = "::mlir::spirv_ext";
}
