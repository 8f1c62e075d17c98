#include "Dialect/Program.h"

namespace mlir::spirv_ext {

LogicalResult SizeOp::verify() {
  AffineMap map = getMap();
  if (map.getNumResults() != 1 || map.getNumDims() != 0 ||
      map.getNumSymbols() != getSymbols().size())
    return emitOpError(
        "needs a map with one result, and a symbol for each operand");
  return success();
}

void removeNotes(Operation *op) {
  for (NamedAttribute attr : llvm::to_vector(op->getDiscardableAttrs()))
    if (attr.getName().strref().starts_with(kNotePrefix))
      op->removeDiscardableAttr(attr.getName());
}

gpu::GPUModuleOp kernelsOf(ModuleOp module) {
  for (auto kernels : module.getOps<gpu::GPUModuleOp>())
    return kernels;
  OpBuilder builder(module.getContext());
  auto kernels = gpu::GPUModuleOp::create(builder, module.getLoc(), "kernels");
  SymbolTable(module).insert(kernels, module.begin());
  return kernels;
}

bool holdsAssertion(Operation *op) {
  return op->walk([](cf::AssertOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

std::string nameAndLine(Operation *op) {
  std::string text = ("'" + op->getName().getStringRef() + "'").str();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text += " at line " + std::to_string(place.getLine());
  return text;
}

} // namespace mlir::spirv_ext
