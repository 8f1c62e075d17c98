#include "Conversion/Conversion.h"
#include "Numerics/Formats/BitOps.h"

namespace mlir::spirv_ext {

static bool lacksInstruction(Operation *op, bool isOpenCL) {
  if (isa<math::CopySignOp, math::ClampFOp, math::IsFiniteOp, math::IsNormalOp,
          math::RoundOp, math::TruncOp, math::FPowIOp>(op))
    return true;
  // GL.Pow is undefined for a negative base.
  return !isOpenCL &&
         isa<math::Atan2Op, math::CbrtOp, math::ErfOp, math::ErfcOp,
             math::ExpM1Op, math::Log10Op, math::Log1pOp, math::PowFOp>(op);
}

void expandHalves(Operation *root, bool isOpenCL) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (lacksInstruction(op, isOpenCL) &&
        getElementTypeOrSelf(op->getOperand(0)).isF16())
      ops.push_back(op);
  });
  Emitter e(root);
  for (Operation *op : ops) {
    e.moveBefore(op);
    if (Value result = expandOnBits(e, op)) {
      e.replace(op, result);
      continue;
    }
    Type wide = e.shaped(e.getF32Type());
    IRMapping mapping;
    for (Value operand : op->getOperands())
      if (getElementTypeOrSelf(operand).isF16())
        mapping.map(operand, arith::ExtFOp::create(e, wide, operand));
    Value result = e.clone(*op, mapping)->getResult(0);
    result.setType(wide);
    e.replace(op, Value(arith::TruncFOp::create(e, op->getResult(0).getType(),
                                                result)));
  }
}

} // namespace mlir::spirv_ext
