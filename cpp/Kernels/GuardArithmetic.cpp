#include "Analysis/Reductions.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_GUARDARITHMETIC
#include "Support/Passes.h.inc"

namespace {
struct GuardArithmeticPass final
    : impl::GuardArithmeticBase<GuardArithmeticPass> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace

} // namespace mlir::spirv_ext
