#include "Input/Import/Meaning.h"

#include "mlir/Interfaces/DataLayoutInterfaces.h"
#include "llvm/Config/llvm-config.h"

namespace mlir::spirv_ext {

/// Null if `op` has no data layout, or one that leaves `index` out.
static IntegerAttr declaredIndexWidth(Operation *op) {
  for (NamedAttribute attribute : op->getAttrs())
    if (auto layout = dyn_cast<DataLayoutSpecInterface>(attribute.getValue()))
      for (DataLayoutEntryInterface entry : layout.getSpecForType<IndexType>())
        return dyn_cast<IntegerAttr>(entry.getValue());
  return nullptr;
}

LogicalResult checkIndexWidth(Operation *function) {
  for (Operation *scope = function; scope; scope = scope->getParentOp()) {
    IntegerAttr declared = declaredIndexWidth(scope);
    if (!declared)
      continue;
    if (declared.getValue() == 32)
      break;
    return emitError(scope->getLoc())
           << "the data layout gives 'index' "
           << declared.getValue().getLimitedValue()
           << " bits, but it has 32 on every target; drop that entry, and use "
              "i64 for numbers that need more";
  }
  return success();
}

LogicalResult reportUnknownProperty(Location loc, OperationName op,
                                    StringRef name) {
  return emitError(loc) << "'" << op << "' has no property '" << name
                        << "' in this compiler's MLIR " << LLVM_VERSION_MAJOR
                        << ", so it would be ignored; write the op without it";
}

static bool isArithmetic(OperationName op) {
  return llvm::is_contained({"arith", "math", "complex", "tosa"},
                            op.getDialectNamespace());
}

StraySettings::StraySettings(MLIRContext *context) {
  for (RegisteredOperationName op : context->getRegisteredOperations())
    if (isArithmetic(op))
      settings.insert_range(op.getAttributeNames());
  // These only grant freedoms, which need not be used.
  for (StringRef name : {"fastmath", "overflowFlags"})
    settings.erase(StringAttr::get(context, name));
}

LogicalResult StraySettings::check(Operation *op) const {
  if (!isArithmetic(op->getName()))
    return success();
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (settings.contains(attribute.getName()) &&
        !isa<StringAttr, UnitAttr>(attribute.getValue()))
      return reportUnknownProperty(op->getLoc(), op->getName(),
                                   attribute.getName());
  return success();
}

} // namespace mlir::spirv_ext
