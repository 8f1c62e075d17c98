// The levels of the tree above the groups of blocks, for any schedule that can
// sum one such group.

#ifndef SPIRV_EXT_CODEGEN_TREE_H
#define SPIRV_EXT_CODEGEN_TREE_H

#include "Codegen/Schedule.h"

namespace mlir::spirv_ext {

/// Combines, from `neutral` on, what `sumGroup` gives for each of `groups`
/// groups. There are at most `mostGroups`.
Values sumGroups(Emitter &emitter, Int groups, int64_t mostGroups,
                 ValueRange neutral,
                 function_ref<Values(ValueRange, ValueRange)> combine,
                 function_ref<Values(Int group)> sumGroup);
/// The same for `size` sums that would not fit the registers once for each
/// level. They wait in private memory.
Values sumGroupsInMemory(Emitter &emitter, Int groups, int64_t mostGroups,
                         int64_t size, const Accumulation &total,
                         function_ref<Values(Int group)> sumGroup);

} // namespace mlir::spirv_ext

#endif
