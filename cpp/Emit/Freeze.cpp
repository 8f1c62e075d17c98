// OpenCL drivers build on LLVM, which makes poison of a value that it proves
// undefined. Poison spreads over the word that it is packed into, and a branch
// on it or a division by it deletes the whole kernel. SPIR-V has no `freeze`,
// and PoCL crashes on a volatile variable. But a choice between poison and 0
// folds to 0, as long as its condition is unknown.

#include "Emit/Emitter.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"

namespace mlir::spirv_ext {

static bool isOpenCL(Emitter &e) {
  spirv::TargetEnvAttr target =
      spirv::lookupTargetEnv(e.getInsertionBlock()->getParentOp());
  return target && llvm::is_contained(target.getCapabilities(),
                                      spirv::Capability::Kernel);
}

static Int gridSize(Emitter &e) {
  Value grid = spirv::getBuiltinVariableValue(
      e.getInsertionBlock()->getParentOp(), spirv::BuiltIn::NumWorkgroups,
      e.getIntegerType(isOpenCL(e) ? 64 : 32), e);
  return resize({e, spirv::CompositeExtractOp::create(e, grid, 0)}, 32);
}

/// No square is 5 modulo 8. LLVM does not know that, even where it knows the
/// range of the grid's size.
static Bool opaqueTrue(Int size, Int key) { return size * size != key * 8 + 5; }

Int opaqueOnes(Emitter &e) {
  Int size = gridSize(e);
  // Between two constants, LLVM would move the mask's users into the choice.
  return select(opaqueTrue(size, 0), -1, size);
}

Value freeze(Emitter &e, Value value, Int key) {
  if (!isOpenCL(e) || matchPattern(value, m_Constant()))
    return value;
  Bool always = opaqueTrue(gridSize(e), key);
  return arith::SelectOp::create(e, always.value, value,
                                 e.constant(e.getZeroAttr(value.getType())));
}

Value freezeInExpansion(Emitter &e, Value value) {
  auto module =
      e.getInsertionBlock()->getParentOp()->getParentOfType<ModuleOp>();
  return module && module->hasAttr(kLaunchAttr) ? freeze(e, value, -1) : value;
}

} // namespace mlir::spirv_ext
