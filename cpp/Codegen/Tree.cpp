#include "Codegen/Tree.h"

#include "Support/Limits.h"

namespace mlir::spirv_ext {

/// The groups, and the levels above them that 2^31 terms need.
constexpr int64_t kMostLevels = 4;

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

Values sumGroupsInMemory(Emitter &e, Int groups, int64_t mostGroups,
                         int64_t size, const Accumulation &total,
                         function_ref<Values(Int)> sumGroup) {
  if (mostGroups <= 1)
    return sumGroup(0);
  // A level's value here is its place; 0 stands for one that has no sum yet.
  Value levels = memref::AllocaOp::create(
      e, MemRefType::get(kMostLevels * size, total.total.getType()));
  auto at = [&](Int place) { return fromBits(e, place, e.getIndexType()); };
  auto load = [&](Int place) -> Value {
    return memref::LoadOp::create(e, levels, at(place));
  };
  Value zero = emit(e, Int(0));
  auto addLevel = [&](ValueRange before, ValueRange child) {
    Int from(e, child.front()), to = from + size;
    Bool isFirst = Int(e, before.front()) == 0;
    loop(e, 0, size + hiddenZero(e), 1, {}, [&](Int i, ValueRange) {
      Value sum = load(from + i);
      Values next = branch(
          isFirst, [&] { return Values{sum}; },
          [&] { return Values{total.combine(e, load(to + i), sum)}; });
      memref::StoreOp::create(e, next.front(), levels, at(to + i));
      return Values();
    });
    return Values{to.value};
  };
  auto storeGroup = [&](Int group) {
    for (auto [i, value] : llvm::enumerate(sumGroup(group)))
      memref::StoreOp::create(e, value, levels, at(i));
    return Values{zero};
  };
  Int root(e,
           sumGroups(e, max(groups, 1), mostGroups, zero, addLevel, storeGroup)
               .front());
  return llvm::map_to_vector<4>(llvm::seq(size),
                                [&](int64_t i) { return load(root + i); });
}

} // namespace mlir::spirv_ext
