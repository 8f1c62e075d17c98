// The rules of SPV_KHR_float_controls2, and what a use of it needs.

#ifndef SPIRV_EXT_DIALECT_FLOATCONTROLS_H
#define SPIRV_EXT_DIALECT_FLOATCONTROLS_H

#include "Dialect/Dialect.h"

namespace mlir::spirv_ext {

LogicalResult verifyMode(Operation *op, Attribute value);
LogicalResult verifyDefaults(Operation *op, Attribute value);
LogicalResult verifyRequirements(Operation *op, Attribute value);
LogicalResult verifyTargetAdditions(Operation *op, Attribute value);

/// Why these capabilities and extensions do not go together; empty if they do.
std::string problemWithAdditions(ArrayRef<Attribute> list,
                                 spirv::VerCapExtAttr triple);

/// The capability and its extension, as `spirv_ext.requires` lists them.
ArrayAttr floatControls2(MLIRContext *context);
/// Whether the attribute `name` of `op` lists the capability.
bool listsFloatControls2(Operation *op, StringRef name);
/// Whether an attribute of `op` says more than the Kernel capability allows.
bool needsFloatControls2(Operation *op);

bool touchesFloat(Operation *op);

/// The functions of a `spirv.module`, and who calls whom.
class CallTree {
public:
  explicit CallTree(spirv::ModuleOp module);

  spirv::FuncOp lookup(StringRef name) const { return functions.lookup(name); }
  bool isEntryPoint(spirv::FuncOp function) const;
  /// Visits the ops of `root` and of all that it calls.
  void walk(spirv::FuncOp root, function_ref<void(Operation *)> visit) const;

private:
  llvm::StringMap<spirv::FuncOp> functions;
  DenseSet<Attribute> entryPoints;
};

} // namespace mlir::spirv_ext

#endif
