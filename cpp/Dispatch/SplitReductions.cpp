#include "Analysis/Reductions.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "Support/Passes.h.inc"

namespace {
struct SplitReductionsPass final
    : impl::SplitReductionsBase<SplitReductionsPass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([](linalg::LinalgOp op) { splitReduction(op); });
  }
};
} // namespace

} // namespace mlir::spirv_ext
