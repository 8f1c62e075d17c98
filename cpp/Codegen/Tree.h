// The levels of the tree above the groups of blocks, for any schedule that can
// sum one such group.

#ifndef SPIRV_EXT_CODEGEN_TREE_H
#define SPIRV_EXT_CODEGEN_TREE_H

#include "Codegen/Schedule.h"

namespace mlir::spirv_ext {

/// The groups, and the levels above them that 2^31 terms need.
constexpr int64_t kMostLevels = 4;

/// Combines, from `neutral` on, what `sumGroup` gives for each of `groups`
/// groups. There are at most `mostGroups`.
Values sumGroups(Emitter &emitter, Int groups, int64_t mostGroups,
                 ValueRange neutral,
                 function_ref<Values(ValueRange, ValueRange)> combine,
                 function_ref<Values(Int group)> sumGroup);

} // namespace mlir::spirv_ext

#endif
