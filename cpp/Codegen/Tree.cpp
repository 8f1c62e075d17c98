#include "Codegen/Tree.h"

#include "Support/Limits.h"

namespace mlir::spirv_ext {

Values sumGroups(Emitter &e, Int groups, int64_t mostGroups, ValueRange neutral,
                 function_ref<Values(ValueRange, ValueRange)> combine,
                 function_ref<Values(Int)> sumGroup) {
  // A node stands for `size` groups, from `first` on.
  std::function<Values(Int, int64_t)> sumNode = [&](Int first, int64_t size) {
    if (size == 1)
      return sumGroup(first);
    int64_t child = size / kGroupSize;
    return loop(e, first, min(first + size, groups), child, neutral,
                [&](Int next, ValueRange before) {
                  return combine(before, sumNode(next, child));
                });
  };
  int64_t root = 1;
  while (root < std::min(mostGroups, kMaxElements / kBlockTerms / kGroupSize))
    root *= kGroupSize;
  return sumNode(0, root);
}

} // namespace mlir::spirv_ext
