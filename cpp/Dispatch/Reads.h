#ifndef SPIRV_EXT_DISPATCH_READS_H
#define SPIRV_EXT_DISPATCH_READS_H

#include "Shapes/Shapes.h"

namespace mlir::spirv_ext {

/// How the elements of an op's result come from those of a value.
struct Read {
  Value value;
  /// Reads of one op that have the same `position` take the same element. It is
  /// null if that is the position of the result.
  const void *position = nullptr;
  /// For one element of the result: the elements that are read, and the times
  /// that the code for one is spelt out.
  double elements = 1, copies = 1;
  /// With both cut into this many rows, a row reads only from the same row.
  SizeProduct rows = {};
  bool isInReduction = false, isInLoop = false, isIndexed = false,
       isInTile = false;
};

/// Whether a kernel gets `operand` as a size that the host computed.
bool isSizeOperand(OpOperand &operand, Shapes &shapes);
SmallVector<Read> readsOf(OpResult result, Shapes &shapes);

} // namespace mlir::spirv_ext

#endif
