#include "Dialect/Program.h"
#include "Input/Normalize/Normalize.h"
#include "Input/Normalize/Retype.h"

namespace mlir::spirv_ext {

/// Where IREE keeps the type that an argument or result had in StableHLO.
constexpr StringLiteral kEncodingAttr = "iree.abi.encoding";

static Type signlessScalar(Type type) {
  auto integer = dyn_cast<IntegerType>(type);
  return integer ? IntegerType::get(type.getContext(), integer.getWidth())
                 : type;
}

static Type signless(Type type) { return mapScalars(type, signlessScalar); }

static FunctionType declaredType(FunctionOpInterface function) {
  auto restore = [](Type &type, TypeAttr encoding) {
    if (encoding && signless(encoding.getValue()) == type)
      type = encoding.getValue();
  };
  SmallVector<Type> inputs(function.getArgumentTypes()),
      results(function.getResultTypes());
  for (auto [number, type] : llvm::enumerate(inputs))
    restore(type, function.getArgAttrOfType<TypeAttr>(number, kEncodingAttr));
  for (auto [number, type] : llvm::enumerate(results))
    restore(type,
            function.getResultAttrOfType<TypeAttr>(number, kEncodingAttr));
  return FunctionType::get(function.getContext(), inputs, results);
}

static void retypeElements(Operation *op) {
  auto type = dyn_cast<ShapedType>(op->getResultTypes()[0]);
  auto value = op->getAttrOfType<ElementsAttr>("value");
  if (value && value.getType() != type)
    op->setAttr("value", withSignsOf(type, value));
}

void dropSigns(FunctionOpInterface function) {
  function->setDiscardableAttr(kDeclaredNote,
                               TypeAttr::get(declaredType(function)));
  retypeValues(function, signlessScalar);
  function->walk([](Operation *op) {
    if (isa<arith::ConstantOp, DataOp>(op))
      return retypeElements(op);
    if (isa<UnrealizedConversionCastOp, tensor::BitcastOp>(op) &&
        llvm::equal(op->getOperandTypes(), op->getResultTypes())) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    }
  });
}

} // namespace mlir::spirv_ext
