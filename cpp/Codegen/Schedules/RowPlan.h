#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_ROWPLAN_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_ROWPLAN_H

#include "Codegen/Schedules/RowLoop.h"

namespace mlir::spirv_ext {

/// What a kernel has to reduce.
struct RowWork {
  const Target &target;
  SmallVector<RowLoop *> loops;
  /// The rows, and the elements that each output has for one of them.
  AffineExpr count, length;
  /// The steps and the lines to plan for.
  int64_t steps, fewLines;
  /// The narrowest element of an output.
  int64_t outputBits;
  /// Whether the code of an element has a loop of its own.
  bool hasScalarLoop;
};

/// How it is spread over threads.
struct RowPlan {
  static RowPlan of(const RowWork &work);

  /// The threads of a team, and the teams of a workgroup.
  int64_t teamSize = 1, teams = 1;
  /// The threads of a team that have consecutive numbers.
  int64_t together = 1;
  /// The neighbouring rows that a team takes, in each of the few lines.
  int64_t rowWidth = 1;
  /// The few lines that it takes; 0 if there are none.
  int64_t lines = 0;
  /// As in `Team`.
  int64_t termsEach = 0, termWidth = kQuad;
  bool isHeld = false;
};

} // namespace mlir::spirv_ext

#endif
