#include "Codegen/Schedules/RowPlan.h"

namespace mlir::spirv_ext {

/// The threads that keep a large GPU busy.
constexpr double kBusyThreads = 1 << 17;
/// The elements of its row that a thread likes to have in registers.
constexpr int64_t kOwnTerms = 16;
/// A smaller team could not load whole blocks.
constexpr int64_t kLeastStagingTeam = kBlockTerms / kQuad;

static int64_t powerOfTwoFor(double count) {
  return llvm::bit_ceil(uint64_t(std::clamp(std::ceil(count), 1.0, 0x1p40)));
}

namespace {
class RowPlanner : RowWork {
public:
  explicit RowPlanner(const RowWork &work)
      : RowWork(work), last(*loops.back()) {}

  RowPlan run() {
    plan.lines = fewLines;
    bool isAlong = all([](RowLoop &loop) { return loop.isAlongMemory; });
    // PoCL's compiler can hang on a loop in a branch between barriers.
    if (target.isOpenCL() && hasScalarLoop)
      planAlone();
    else if (!all([](RowLoop &loop) { return isParallel(loop.op); }))
      all([](RowLoop &loop) { return isStaged(loop.op); }) ? planChain()
                                                           : planAlone();
    else if (fewLines)
      planFewLines(isAlong);
    else if (!isAlong)
      planAcross();
    else if (!planHeld())
      areFree() ? planFree() : planTree();
    // Only a target with few threads or little memory needs this.
    while (!fits())
      shrink();
    return plan;
  }

private:
  bool all(function_ref<bool(RowLoop &)> holds) const {
    return llvm::all_of(llvm::make_pointee_range(loops), holds);
  }
  bool areFree() const {
    return all([](RowLoop &loop) { return isOrderFree(loop.op); });
  }
  int64_t narrowestBits() const { return last.fused.narrowestBits; }
  double rows() const { return SizeProduct(count).estimate(); }
  /// The most threads that can each have a block.
  int64_t blockTakers() const {
    return std::min(powerOfTwoFor(double(steps) /
                                  std::max(blockTermsOf(last.op), kBlockTerms)),
                    kGroupSize);
  }

  /// Teams of `size` threads, in a workgroup of about `threads`.
  void setTeams(int64_t size, int64_t threads) {
    plan.teamSize = threadsFor(target, size);
    plan.teams =
        std::max<int64_t>(threadsFor(target, threads) / plan.teamSize, 1);
    plan.together = plan.teamSize;
  }
  void setRowWidth(int64_t width) {
    if (length == 1)
      plan.rowWidth = std::clamp<int64_t>(
          width, 1, powerOfTwoFor(constantOf(count).value_or(width)));
  }
  void stageTerms(int64_t each) {
    plan.termsEach = each;
    plan.termWidth = narrowestBits() < 32 ? 2 * kQuad : kQuad;
  }

  /// A thread takes enough rows to store whole words, and to load them.
  void planAlone() {
    setTeams(1, 64);
    setRowWidth(32 / (last.isAlongMemory
                          ? outputBits
                          : std::min(outputBits, narrowestBits())));
  }

  void planChain() {
    setTeams(kLeastStagingTeam, 64);
    stageTerms(2 * kQuad);
  }

  /// Neighbouring threads take neighbouring rows, and as few share a row as
  /// fill the device.
  void planAcross() {
    setRowWidth(last.chunk > 1 ? std::min<int64_t>(last.chunk, 8)
                               : 32 / narrowestBits());
    double teams = rows() / plan.rowWidth / std::max<int64_t>(fewLines, 1);
    int64_t threads = 256;
    // Eight teams load a whole line of the cache.
    int64_t size =
        std::min({powerOfTwoFor(kBusyThreads / teams), blockTakers(),
                  threads / std::min<int64_t>(powerOfTwoFor(teams), 8)});
    setTeams(size,
             size == 1 ? 64 : std::min(threads, size * powerOfTwoFor(teams)));
    plan.together = 1;
  }

  /// Neighbouring threads take the same steps of the few lines, and so load
  /// them as one.
  void planFewLines(bool isAlong) {
    // Little work ends when its slowest thread does, so it takes more threads,
    // though they repeat some loads.
    bool isLittle =
        target.isGpu() && rows() * blockTakers() <= 8 * kBusyThreads;
    if (isLittle)
      plan.lines = std::min<int64_t>(fewLines, isAlong ? 4 : 2);
    if (isAlong) {
      setRowWidth(isLittle ? 1 : 2);
      setTeams(std::min<int64_t>(blockTakers(), 32), 256);
      plan.together = std::min<int64_t>(plan.teamSize, 2);
      return;
    }
    planAcross();
    plan.rowWidth = std::min(plan.rowWidth, kQuad);
    if (isLittle) {
      setTeams(blockTakers(), 512);
      plan.together = 1;
    }
  }

  /// Several rows at once share the loads of what they have in common. Those
  /// loads stride by a chunk, so the longest chunk needs more rows to pay.
  void shareInput() {
    if (last.hasSharedInput)
      setRowWidth(last.chunk < 32 ? 2 : 8);
  }

  void planFree() {
    shareInput();
    setTeams(std::clamp<int64_t>(steps / last.chunk / 4, 32,
                                 steps < 1 << 15 ? 128 : 1024),
             1);
  }

  void planTree() {
    // A block of narrow elements is short enough for its thread to load.
    bool isNarrow =
        narrowestBits() < 32 && last.chunk > 1 && length == 1 &&
        constantOf(last.nest.reductionShape.back()).value_or(0) % last.chunk ==
            0;
    if (isNarrow || !last.fold) {
      shareInput();
      // A small team waits less for its leader.
      int64_t filling =
          powerOfTwoFor(kBusyThreads / 2 * plan.rowWidth / rows());
      return setTeams(std::min(blockTakers(), std::max<int64_t>(filling, 32)),
                      32);
    }
    setTeams(std::clamp<int64_t>(powerOfTwoFor(double(steps) / kOwnTerms),
                                 kLeastStagingTeam, 256),
             64);
    stageTerms(kOwnTerms);
  }

  /// For a norm whose row fits the registers of a team: each element is loaded
  /// once, and what the loops make of it is not made again.
  bool planHeld() {
    int64_t size = constantOf(length).value_or(1);
    if (size % kQuad != 0 || (!areFree() && size > kGroupTerms) ||
        !all([&](RowLoop &loop) {
          return loop.nest.mostSteps == size && (loop.fold || areFree());
        }))
      return false;
    // While a team waits for its leader, others must keep the memory busy. With
    // light terms there are registers for twice as many rows.
    bool isDoubled = !areFree() && all([](RowLoop &loop) {
      return loop.fused.cost < kFunctionCost;
    });
    // Few rows wait for their longest thread, and not for memory.
    int64_t own = target.isGpu() && rows() * size / kQuad <= kBusyThreads
                      ? kQuad
                      : kOwnTerms << isDoubled;
    setTeams(std::clamp<int64_t>(powerOfTwoFor(double(size) / own),
                                 areFree() ? 32 : kLeastStagingTeam, 1024),
             areFree() ? 1 : 64);
    stageTerms(0);
    plan.termWidth = std::gcd(std::min(plan.termWidth, own), size);
    plan.termsEach =
        llvm::alignTo(llvm::divideCeil(size, plan.teamSize), plan.termWidth);
    plan.isHeld = true;
    if (plan.termsEach <= 2 * kOwnTerms && fits())
      return true;
    plan = {};
    return false;
  }

  bool fits() const {
    int64_t threads = plan.teamSize * plan.teams, terms = 0, sums = 0;
    bool isStageable = true;
    for (RowLoop *loop : loops) {
      if (plan.teams == 1 && isOrderFree(loop->op) && loop->isAlongMemory)
        continue;
      // Leaders may have a spare row.
      sums = std::max<int64_t>(
          sums, (threads + plan.teams) * 2 * loop->op->getNumResults() *
                    plan.rowWidth * std::max<int64_t>(plan.lines, 1));
      if (plan.termsEach && loop->fold) {
        terms = std::max(terms, StagedTerms::wordsFor(
                                    *loop->fold, threads * plan.termsEach));
        isStageable &= plan.teamSize * plan.termsEach >=
                       std::max(blockTermsOf(loop->op), kBlockTerms);
      }
    }
    // A reduction in any order takes up to three words for each thread.
    return (plan.teamSize == 1 && !plan.termsEach) ||
           (isStageable && 4 * (terms + sums + 3 * (threads + 1)) <=
                               target.limits().getMaxComputeSharedMemorySize());
  }

  void shrink() {
    if (plan.termsEach > plan.termWidth)
      plan.termsEach /= 2;
    else if (plan.termsEach)
      plan.termsEach = 0;
    else
      (plan.teams > 1 ? plan.teams : plan.teamSize) /= 2;
    plan.together = std::min(plan.together, plan.teamSize);
  }

  RowLoop &last;
  RowPlan plan;
};
} // namespace

RowPlan RowPlan::of(const RowWork &work) { return RowPlanner(work).run(); }

} // namespace mlir::spirv_ext
