// LLVM 23's code generator miscomputes the bits of |x| once it has proved that
// x is negative: it takes the sign bit to be both 0 and 1, and folds whatever
// reads it. It finds an |x| in any mask of a float's bits, and so in every
// encoding. Where such a proof is possible, the bits therefore go through a
// mask of ones that no driver knows. A sign that comes from data needs nothing.

#include "Conversion/Conversion.h"
#include "Dialect/Program.h"
#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

namespace {
/// How much a driver may prove about the sign of a float.
enum class Sign {
  Hidden,
  /// The float was made from bits. Arithmetic on it hides the sign.
  Visible,
  /// It is a converted integer or a choice of constants. Arithmetic on those
  /// folds into more of the same.
  Foldable,
};

class Signs {
public:
  /// Takes the ops in order, and callers before their callees.
  void visit(Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op))
      for (auto [i, operand] : llvm::enumerate(call.getOperands())) {
        Sign &sign = arguments[{call.getCalleeAttr().getAttr(), i}];
        sign = std::max(sign, isConstant(operand) ? Sign::Hidden : of(operand));
      }
    for (OpResult result : op->getResults())
      signs[result] = derive(result);
  }

  Sign of(Value value) const {
    if (auto argument = dyn_cast<BlockArgument>(value))
      if (auto function =
              dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
        return arguments.lookup(
            {function.getSymNameAttr(), argument.getArgNumber()});
    // A loop may carry anything.
    return signs.lookup_or(value, Sign::Foldable);
  }

private:
  static bool isFloat(Value x) {
    return isa<FloatType>(getElementTypeOrSelf(x));
  }
  static bool isConstant(Value x) { return matchPattern(x, m_Constant()); }

  /// The driver may settle the condition, so either side counts.
  Sign choice(Value a, Value b) const {
    return isConstant(a)   ? of(b)
           : isConstant(b) ? of(a)
                           : std::max(of(a), of(b));
  }

  /// Whether `op` can do no more than change the sign of its first operand.
  static bool keepsMagnitude(Operation *op) {
    llvm::APFloat other(0.0);
    if (op->getNumOperands() != 2 ||
        !matchPattern(op->getOperand(1), m_ConstantFloat(&other)))
      return isa<arith::NegFOp>(op);
    return isa<arith::MulFOp, arith::DivFOp>(op)
               ? abs(other).isExactlyValue(1)
               : isa<arith::AddFOp, arith::SubFOp>(op) && other.isZero();
  }

  Sign derive(OpResult result) const {
    Operation *op = result.getOwner();
    if (auto load = dyn_cast<spirv::LoadOp>(op))
      return cast<spirv::PointerType>(load.getPtr().getType())
                         .getStorageClass() == spirv::StorageClass::Function
                 ? Sign::Foldable
                 : Sign::Hidden;
    if (isa<arith::BitcastOp, spirv::BitcastOp, spirv::CompositeExtractOp,
            vector::ToElementsOp>(op) ||
        keepsMagnitude(op))
      return of(op->getOperand(0));
    if (!isFloat(result))
      return Sign::Visible;
    if (auto select = dyn_cast<arith::SelectOp>(op))
      return choice(select.getTrueValue(), select.getFalseValue());
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return choice(branch.thenYield().getOperand(result.getResultNumber()),
                    branch.elseYield().getOperand(result.getResultNumber()));
    if (op->getNumRegions() || isa<arith::SIToFPOp, arith::UIToFPOp>(op) ||
        llvm::all_of(op->getOperands(), [&](Value x) {
          return isFloat(x) && of(x) == Sign::Foldable;
        }))
      return Sign::Foldable;
    if (isa<func::CallOp, math::CopySignOp>(op))
      return Sign::Visible;
    return Sign::Hidden;
  }

  DenseMap<Value, Sign> signs;
  DenseMap<std::pair<StringAttr, size_t>, Sign> arguments;
};
} // namespace

/// Whether `op` is an absolute value of its operand, or may become part of one.
static bool mayTakeMagnitude(Operation *op) {
  if (!isa<arith::BitcastOp, math::AbsFOp>(op) ||
      !isa<Float32Type, Float64Type>(op->getOperand(0).getType()) ||
      (isa<arith::BitcastOp>(op) &&
       op->getOperand(0).getDefiningOp<arith::BitcastOp>()))
    return false;
  return isa<math::AbsFOp>(op) ||
         !llvm::all_of(op->getUsers(),
                       llvm::IsaPred<arith::ShRUIOp, spirv::StoreOp,
                                     spirv::CompositeConstructOp,
                                     vector::FromElementsOp>);
}

void hideSigns(ModuleOp module) {
  Signs signs;
  SmallVector<Operation *> exposed;
  auto visit = [&](Operation *op) {
    signs.visit(op);
    if (mayTakeMagnitude(op) && signs.of(op->getOperand(0)) != Sign::Hidden)
      exposed.push_back(op);
  };
  for (auto kernel : kernelsOf(module).getOps<gpu::GPUFuncOp>())
    kernel.walk(visit);
  for (auto expansion : kernelsOf(module).getOps<func::FuncOp>())
    expansion.walk(visit);

  Emitter e(module);
  DenseMap<Operation *, Int> masks;
  for (Operation *op : exposed) {
    auto function = op->getParentOfType<FunctionOpInterface>();
    Int &ones = masks[function];
    if (!ones.value) {
      e.setInsertionPointToStart(&function.front());
      e.setLoc(function.getLoc());
      ones = opaqueOnes(e);
    }
    e.moveBefore(op);
    Int code = bitsOf(e, op->getOperand(0));
    code = code & resize(ones, code.elementType(), /*isSigned=*/true);
    if (isa<math::AbsFOp>(op))
      code = code & llvm::maxIntN(bitWidth(code.elementType()));
    e.replace(op, fromBits(e, code, op->getResult(0).getType()));
  }
}

} // namespace mlir::spirv_ext
