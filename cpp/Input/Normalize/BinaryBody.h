#ifndef SPIRV_EXT_INPUT_NORMALIZE_BINARYBODY_H
#define SPIRV_EXT_INPUT_NORMALIZE_BINARYBODY_H

#include "Input/Normalize/Normalize.h"
#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

/// The body of a scan or a scatter, which makes one element of two. It works on
/// totals, which `accumulate` may make wider than the elements.
class BinaryBody {
public:
  BinaryBody(Block &body, SumOptions sums);

  Type totalType() const { return total; }
  Type elementType() const { return body->getArgument(0).getType(); }
  Value toTotal(TensorBuilder &b, Value element) const;
  Value toElement(TensorBuilder &b, Value total) const;
  Value combine(TensorBuilder &b, Value first, Value second) const;

  /// Whether it may take its terms in the tree of sums: it is such a sum, or
  /// its order is free. It then does no harm on any operands.
  bool takesTree() const { return isForTree; }
  /// A later block of a sum begins at -0. This adds its first term to that.
  Value beginBlock(TensorBuilder &b, Value term) const;
  /// The atomic instruction that does the same, if there is one.
  std::optional<arith::AtomicRMWKind> atomicKind() const;
  /// How many copies of it may stand in a row.
  int64_t copiesAllowed() const;

private:
  Block *body;
  /// Its only op, if that takes the two arguments.
  Operation *step = nullptr;
  Type total;
  bool isForTree = false;
};

} // namespace mlir::spirv_ext

#endif
