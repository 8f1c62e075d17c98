#include "Emit/ToArith.h"

#include "Support/Limits.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"

namespace mlir::spirv_ext {

void rewriteIndexOp(Operation *op) {
  static const llvm::StringMap<StringRef> kNames = {{"add", "addi"},
                                                    {"sub", "subi"},
                                                    {"mul", "muli"},
                                                    {"divs", "divsi"},
                                                    {"divu", "divui"},
                                                    {"ceildivs", "ceildivsi"},
                                                    {"ceildivu", "ceildivui"},
                                                    {"floordivs", "floordivsi"},
                                                    {"rems", "remsi"},
                                                    {"remu", "remui"},
                                                    {"maxs", "maxsi"},
                                                    {"maxu", "maxui"},
                                                    {"mins", "minsi"},
                                                    {"minu", "minui"},
                                                    {"shl", "shli"},
                                                    {"shrs", "shrsi"},
                                                    {"shru", "shrui"},
                                                    {"and", "andi"},
                                                    {"or", "ori"},
                                                    {"xor", "xori"},
                                                    {"casts", "index_cast"},
                                                    {"castu", "index_castui"}};
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Operation *rewritten;
  TypedAttr constant;
  if (matchPattern(op, m_Constant(&constant)))
    rewritten = arith::ConstantOp::create(b, constant);
  else if (auto comparison = dyn_cast<index::CmpOp>(op))
    rewritten = arith::CmpIOp::create(
        b, *arith::symbolizeCmpIPredicate(stringifyEnum(comparison.getPred())),
        comparison.getLhs(), comparison.getRhs());
  else if (StringRef name = kNames.lookup(op->getName().stripDialect());
           !name.empty())
    rewritten = b.create(op->getLoc(), b.getStringAttr("arith." + name),
                         op->getOperands(), op->getResultTypes());
  else
    return;
  op->replaceAllUsesWith(rewritten);
  op->erase();
}

Value emitCombination(ImplicitLocOpBuilder &builder, vector::CombiningKind kind,
                      Value a, Value b, arith::FastMathFlagsAttr flags) {
  bool isFloat = isa<FloatType>(getElementTypeOrSelf(a));
  StringRef stem = stringifyEnum(kind);
  // The minima and maxima are named for their type already.
  StringRef suffix = stem.starts_with("min") || stem.starts_with("max") ? ""
                     : isFloat                                          ? "f"
                                                                        : "i";
  NamedAttrList attributes;
  if (isFloat && flags)
    attributes.set("fastmath", flags);
  return static_cast<OpBuilder &>(builder)
      .create(builder.getLoc(), builder.getStringAttr("arith." + stem + suffix),
              {a, b}, a.getType(), attributes)
      ->getResult(0);
}

LogicalResult unrollReduction(vector::ReductionOp op) {
  VectorType type = op.getSourceVectorType();
  if (op.isMasked() || type.isScalable() ||
      type.getNumElements() > kMaxVectorLength)
    return op.emitOpError() << "must be unmasked, on at most "
                            << kMaxVectorLength << " elements";
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value total = op.getAcc();
  for (Value lane :
       vector::ToElementsOp::create(builder, op.getVector()).getResults())
    total = total ? emitCombination(builder, op.getKind(), total, lane,
                                    op.getFastmathAttr())
                  : lane;
  op.replaceAllUsesWith(total);
  op.erase();
  return success();
}

} // namespace mlir::spirv_ext
