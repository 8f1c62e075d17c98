// By now the only ops on complex numbers are those that pair and move them.

#include "Emit/Splitter.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_SPLITCOMPLEX
#include "Support/Passes.h.inc"

namespace {
class ComplexSplitter final : public Splitter {
public:
  using Splitter::Splitter;

private:
  std::optional<SmallVector<Type>> partTypes(Type type) override {
    if (auto pair = dyn_cast<ComplexType>(type))
      return SmallVector<Type>(2, pair.getElementType());
    return std::nullopt;
  }
  Values partsOf(Value value) override { return parts.at(value); }
  void setParts(Value value, ValueRange pair) override { parts[value] = pair; }

  LogicalResult rewrite(Operation *op) override {
    if (!touchesSplitType(op))
      return success();
    retire(op);
    if (isa<complex::ReOp, complex::ImOp>(op)) {
      op->getResult(0).replaceAllUsesWith(
          partsOf(op->getOperand(0))[isa<complex::ImOp>(op)]);
      return success();
    }
    if (!isa<complex::CreateOp, complex::ConstantOp, arith::SelectOp,
             ub::PoisonOp>(op))
      return op->emitOpError("is not supported on complex numbers");
    Value result = op->getResult(0);
    auto part = [&](unsigned i) -> Value {
      if (isa<complex::CreateOp>(op))
        return op->getOperand(i);
      if (auto constant = dyn_cast<complex::ConstantOp>(op))
        return e.constant(cast<TypedAttr>(constant.getValue()[i]));
      if (auto choice = dyn_cast<arith::SelectOp>(op))
        return arith::SelectOp::create(e, choice.getCondition(),
                                       partsOf(choice.getTrueValue())[i],
                                       partsOf(choice.getFalseValue())[i]);
      return fromBits(e, 0, partTypes(result.getType())->front());
    };
    setParts(result, Values{part(0), part(1)});
    return success();
  }

  DenseMap<Value, Values> parts;
};

struct SplitComplexPass final : impl::SplitComplexBase<SplitComplexPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto kernel : getOperation().getOps<gpu::GPUFuncOp>())
      if (failed(ComplexSplitter(kernel).run()))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
