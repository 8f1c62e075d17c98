#include "Dialect/Program.h"

#include "Support/Holds.h"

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

bool isPrint(Operation *op) { return isa<gpu::PrintfOp, vector::PrintOp>(op); }

int32_t reportNumber(ArrayAttr &reports, Attribute report) {
  SetVector<Attribute> all;
  if (reports)
    all.insert_range(reports);
  if (all.insert(report))
    reports = ArrayAttr::get(report.getContext(), all.getArrayRef());
  return llvm::find(all, report) - all.begin();
}

StringAttr messageOf(cf::AssertOp op) {
  return StringAttr::get(
      op.getContext(),
      llvm::json::fixUTF8(nameAndLine(op) + " fails: " + op.getMsg().str()));
}

bool holdsAssertion(Operation *op) { return holds<cf::AssertOp>(op); }

std::string nameAndLine(Operation *op) {
  std::string text = ("'" + op->getName().getStringRef() + "'").str();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text += " at line " + std::to_string(place.getLine());
  return text;
}

} // namespace mlir::spirv_ext
