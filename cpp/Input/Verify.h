#ifndef SPIRV_EXT_INPUT_VERIFY_H
#define SPIRV_EXT_INPUT_VERIFY_H

#include "Support/Mlir.h"
#include "mlir/IR/Verifier.h"

namespace mlir::spirv_ext {

/// Upstream's rewrites make invalid IR of some valid input, from which later
/// stages would make wrong code. So this check runs even where the stages are
/// not verified.
inline LogicalResult verifyAfterUpstream(Operation *op) {
  ScopedDiagnosticHandler explain(op->getContext(), [](Diagnostic &error) {
    error.attachNote() << "MLIR's own lowering made this invalid op from the "
                          "one here; write that in another way";
    return failure();
  });
  return verify(op);
}

} // namespace mlir::spirv_ext

#endif
