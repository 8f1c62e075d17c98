// Fuses a product into its sum where both have `contract`. Vulkan drivers
// cannot be left to do it: without float_controls2 the permission comes only
// together with others, and NVIDIA's fuses nothing once a rounding mode is
// stated.

#include "Emit/Emitter.h"
#include "Support/Passes.h"
#include "Target/Target.h"

#define DEBUG_TYPE "spirv-ext-fuse-products"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_FUSEPRODUCTS
#include "Support/Passes.h.inc"

static bool fuse(Operation *sum) {
  for (unsigned side : {1, 0}) {
    auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>();
    if (!product || !product->hasOneUse() ||
        product->getBlock() != sum->getBlock())
      continue;
    arith::FastMathFlags flags = flagsOf(sum) & flagsOf(product);
    if (!hasAll(flags, arith::FastMathFlags::contract))
      continue;
    ImplicitLocOpBuilder b(sum->getLoc(), sum);
    Value factor = product.getLhs(), addend = sum->getOperand(1 - side);
    if (isa<arith::SubFOp>(sum)) {
      Value &subtracted = side == 1 ? factor : addend;
      subtracted = arith::NegFOp::create(b, subtracted, flags);
    }
    sum->replaceAllUsesWith(
        math::FmaOp::create(b, factor, product.getRhs(), addend, flags));
    LLVM_DEBUG(llvm::dbgs() << "fused into " << *sum << "\n");
    sum->erase();
    product.erase();
    return true;
  }
  return false;
}

namespace {
struct FuseProductsPass final : impl::FuseProductsBase<FuseProductsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (Target::of(getOperation()).isOpenCL())
      return;
    getOperation().walk([&](Operation *op) {
      if (isa<arith::AddFOp, arith::SubFOp>(op) &&
          isa<Float32Type, Float64Type>(op->getResult(0).getType()))
        fusionCount += fuse(op);
    });
  }
};
} // namespace

} // namespace mlir::spirv_ext
