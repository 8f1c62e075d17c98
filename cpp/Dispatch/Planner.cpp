// Goes from the results back to the arguments. By the time that it reaches an
// op, it knows every kernel that would compute the op, and how often.

#include "Dispatch/Planner.h"

#include "Analysis/Contraction.h"
#include "Analysis/Reductions.h"
#include "Dispatch/Estimates.h"
#include "Dispatch/Reads.h"
#include "Target/Layout.h"

#include <deque>

namespace mlir::spirv_ext {

/// With the assertion flag and a buffer of parameters, that makes 16.
constexpr size_t kMaxArrays = 14;
/// In the units of `costOf`: a launch, and the storing and loading of an
/// element.
constexpr double kLaunchCost = 1e6, kTrafficCost = 8;
/// Code that may be spelt out again for other positions, or by unrolling, and
/// the code between a value and the output that it leads to.
constexpr double kMaxRepeatedCode = 256, kMaxUnrolledCode = 8192,
                 kMaxCode = 20'000;
constexpr int kMaxFusedInsertions = 4, kMaxFusedGathers = 8, kMaxLoops = 4;
/// The longest row that one thread takes through several loops.
constexpr int64_t kMaxSerialRow = 2048;

MutableArrayRef<OpOperand> destinationsOf(Operation *op) {
  // All three kinds have one operand ahead of them.
  return op->getOpOperands().slice(1, op->getNumResults());
}

bool isUnread(Value destination) {
  Operation *op = skipReshapes(destination).getDefiningOp();
  return op && op->hasAttr(kUnreadNote);
}

namespace {
struct Kernel : Group {
  Operation *place = nullptr;
  /// Of its largest output.
  SizeProduct count = {};
  /// What it would read from memory if nothing more were fused.
  DenseSet<Value> inputs = {};
  /// Whether long reductions may join it.
  bool takesLoops = true;
  /// The count of results of each that did.
  std::optional<SizeProduct> rows = {};
  int loopCount = 0;
  /// Tiles leave no room for another loop.
  bool isTiled = false;
  /// Whether many threads can share each loop.
  bool areLoopsShared = true;
  /// Whether each loop is quick enough in one chain.
  bool doLoopsSuitOneThread = true;
};

/// The need of one kernel for the elements of a value, at one position.
struct Use {
  /// For all `count` elements of an output.
  static Use ofOutput(const SizeProduct &count) {
    Use use;
    use.evaluations = count.estimate();
    use.rows = count;
    return use;
  }

  /// The use of `read` by an op that has this use, and `code` of its own.
  Use through(const Read &read, double code) const {
    Use use = *this;
    use.evaluations *= read.elements;
    use.copies *= read.copies;
    use.codeAfter += code;
    use.gathers += read.isIndexed;
    use.rows = rows.common(read.rows);
    use.includePlaces(read);
    return use;
  }

  template <typename Other>
  void includePlaces(const Other &other) {
    isInReduction |= other.isInReduction;
    isInLoop |= other.isInLoop;
    isInTile |= other.isInTile;
  }

  /// The elements that the kernel computes.
  double evaluations = 0;
  /// The times that the code for one is spelt out.
  double copies = 1;
  /// The cost of the code from here to the outputs.
  double codeAfter = 0;
  /// The reads by an index from data, from here to the outputs.
  int gathers = 0;
  /// As in `Read`, for the way from the kernel's outputs.
  SizeProduct rows = {};
  bool isInReduction = false, isInLoop = false, isInTile = false;
};

/// All uses of an op, added up.
struct Demand : Use {
  double positions = 0;
  SmallPtrSet<Kernel *, 2> kernels;
};

/// By kernel and by a number for the position, 0 being that of the outputs.
using Uses = llvm::SmallMapVector<std::pair<Kernel *, unsigned>, Use, 2>;

class Planner {
public:
  Planner(func::FuncOp function, Shapes &shapes)
      : shapes(shapes), estimates(function, shapes) {}

  LogicalResult planBlock(Block &block) {
    Operation *exit = block.getTerminator();
    for (Value value :
         exit->getOperands().drop_front(isa<scf::ConditionOp>(exit))) {
      value = skipReshapes(value);
      (value.getParentBlock() == &block ? yielded : needed).insert(value);
      if (failed(requireIfFromHost(exit, value)))
        return failure();
    }
    for (Operation &op : llvm::reverse(block.without_terminator()))
      if (auto run = dyn_cast<RunOp>(op))
        planRun(run);
      else if (failed(shapes.isOnHost(&op) ? planControlFlow(&op)
                                           : planOp(&op)))
        return failure();
    return success();
  }

  Plan takePlan() {
    Plan plan;
    for (Kernel &kernel : kernels)
      plan[kernel.place].push_back(std::move(static_cast<Group &>(kernel)));
    return plan;
  }

private:
  SizeProduct countOf(Value value) const {
    return SizeProduct(shapes.of(value));
  }

  LogicalResult requireIfFromHost(Operation *user, Value value) {
    return failure(shapes.isFromHost(value) &&
                   failed(shapes.require(user, value)));
  }

  LogicalResult planControlFlow(Operation *op) {
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
      for (Value init : loop.getInits()) {
        needed.insert(skipReshapes(init));
        overwriters[skipReshapes(init)] = op;
        if (failed(requireIfFromHost(op, init)))
          return failure();
      }
    for (Region &region : op->getRegions())
      for (Block &block : region)
        if (failed(planBlock(block)))
          return failure();
    return success();
  }

  /// A kernel of the user's finds all in memory, but what the host knows.
  void planRun(RunOp op) {
    for (Value dest : op.getDests()) {
      updated.insert(skipReshapes(dest));
      overwriters[skipReshapes(dest)] = op;
    }
    for (Value value : llvm::concat<Value>(op.getDests(), op.getInputs()))
      if (isTensor(value) && !isUnread(value))
        needed.insert(skipReshapes(value));
  }

  LogicalResult planOp(Operation *op) {
    bool isNeeded = false, isYielded = false;
    SmallVector<Value> live;
    for (Value result : op->getResults()) {
      bool mustStore = needed.contains(result) || shapes.isReadBack(result);
      if (estimates.isGiven(result) ||
          !(mustStore || yielded.contains(result) || uses.contains(result)))
        continue;
      live.push_back(result);
      isNeeded |= mustStore;
      isYielded |= yielded.contains(result);
    }
    bool asserts = op->getNumResults() != 0 && holdsAssertion(op);
    if (live.empty() && asserts)
      live.push_back(op->getResult(0));
    if (live.empty())
      return success();

    if (runsInPlace(op, isYielded || isNeeded))
      return storeInPlace(op);
    StringRef reason = reasonToStoreInAnyCase(op, isNeeded, isYielded);
    if (reason.empty() && !isYielded)
      reason = reasonToStore(op, live);
    else if (reason.empty() && !(live.size() == 1 && joinOutputs(live.front())))
      reason = "it is a result";
    if (!reason.empty() && !isNeeded && !isYielded && live.size() == 1 &&
        joinItsReduction(live.front()))
      return fuse(op, live);
    return reason.empty() ? fuse(op, live) : store(op, live, reason);
  }

  // Where an op goes.

  bool runsInPlace(Operation *op, bool isHandedOn) const {
    if (!isa<tensor::InsertSliceOp, tensor::InsertOp>(op) ||
        !isStorable(op->getResult(0)))
      return isa<UpdateOp>(op);
    Estimate estimate = estimates.of(op->getResult(0));
    return updated.contains(op->getResult(0)) ||
           estimate.insertions > kMaxFusedInsertions ||
           (isHandedOn && estimate.startsInMemory);
  }

  /// Whether `op` takes a piece of an array, and a kernel needs it after the
  /// array could have been changed in place. Fused, it would force a copy.
  bool outlivesItsSource(Operation *op, bool isYielded) const {
    if (!isa<tensor::ExtractSliceOp, tensor::ExtractOp>(op) ||
        !isStorable(op->getResult(0)))
      return false;
    Operation *overwriter = overwriters.lookup(skipReshapes(op->getOperand(0)));
    Block *block = op->getBlock();
    Operation *change =
        overwriter ? block->findAncestorOpInBlock(*overwriter) : nullptr;
    if (!change || !op->isBeforeInBlock(change))
      return false;
    return isYielded ||
           llvm::any_of(uses.lookup(op->getResult(0)), [&](auto &use) {
             Operation *user = use.first.first->place;
             return user != overwriter &&
                    !block->findAncestorOpInBlock(*user)->isBeforeInBlock(
                        change);
           });
  }

  StringRef reasonToStoreInAnyCase(Operation *op, bool isNeeded,
                                   bool isYielded) const {
    if (auto stated = op->getAttrOfType<StringAttr>(kStoredNote))
      return stated;
    if (isa<AttentionOp>(op))
      return "attention is a kernel of its own";
    if (isNeeded)
      return "the host, a launch or a change in place needs it in memory";
    if (holdsAssertion(op))
      return "it holds an assertion, which every element must pass";
    return outlivesItsSource(op, isYielded)
               ? "it is needed after its source has changed in place"
               : "";
  }

  /// Whether `value` is a few ops away from `array`.
  bool comesFrom(Value value, Value array) {
    SetVector<Value> reached;
    reached.insert(value);
    for (size_t i = 0; i < reached.size() && i < 64; ++i)
      if (reached[i] != array && !estimates.isGiven(reached[i]) &&
          !estimates.isLongReduction(reached[i].getDefiningOp()))
        for (const Read &read : readsOf(cast<OpResult>(reached[i]), shapes))
          reached.insert(read.value);
    return reached.contains(array);
  }

  /// Whether `kernel` can run `reduction` for each of the rows of `value`.
  bool takesLoop(const Kernel &kernel, Value value,
                 linalg::LinalgOp reduction) const {
    SizeProduct rows = countOf(value);
    if (!kernel.takesLoops || kernel.isTiled || kernel.loopCount == kMaxLoops ||
        kernel.rows.value_or(rows) != rows || !rows.divides(kernel.count) ||
        kernel.place->getBlock() != reduction->getBlock())
      return false;
    if (kernel.loopCount == 0 && rows == kernel.count)
      return true;
    if (reduction->hasAttr(kTiledNote))
      return false;
    Shape steps = reductionShape(reduction, shapes.loopsOf(reduction));
    return kernel.count.over(rows).estimate() <=
               SizeProduct(steps).estimate() &&
           ((kernel.areLoopsShared && isShared(reduction)) ||
            (kernel.doLoopsSuitOneThread && suitsOneThread(reduction)));
  }

  static bool isShared(linalg::LinalgOp op) {
    return isAlongMemory(op) && isParallel(op);
  }

  bool suitsOneThread(linalg::LinalgOp op) const {
    return isStaged(op) || mostSteps(op, shapes.loopsOf(op)) <= kMaxSerialRow;
  }

  /// The only kernel that uses `values`, if each of its rows needs one element.
  Kernel *soleUserByRows(ArrayRef<Value> values) {
    Kernel *sole = nullptr;
    for (Value value : values)
      for (auto &[key, use] : uses[value]) {
        if ((sole && sole != key.first) || !countOf(value).divides(use.rows))
          return nullptr;
        sole = key.first;
      }
    return sole;
  }

  bool overfills(Operation *op, ArrayRef<Value> live) {
    for (Value value : live) {
      SmallVector<Read> reads = readsOf(cast<OpResult>(value), shapes);
      for (Kernel *kernel :
           llvm::make_first_range(llvm::make_first_range(uses[value]))) {
        SmallPtrSet<Value, 4> added;
        for (const Read &read : reads)
          if (!kernel->inputs.contains(read.value) &&
              !estimates.isTrivial(read.value))
            added.insert(read.value);
        if (added.size() > op->getNumResults() &&
            kernel->inputs.size() + kernel->outputs.size() + added.size() >
                kMaxArrays + live.size())
          return true;
      }
    }
    return false;
  }

  Demand demandFor(Operation *op, ArrayRef<Value> live) {
    Demand all;
    all.copies = 0;
    for (Value result : live)
      for (auto &[key, use] : uses[result]) {
        // What is outside a loop of the host would be computed for each trip.
        all.evaluations +=
            use.evaluations *
            (key.first->place->getBlock() == op->getBlock() ? 1 : 16);
        all.copies += use.copies;
        all.codeAfter = std::max(all.codeAfter, use.codeAfter);
        all.gathers = std::max(all.gathers, use.gathers);
        all.includePlaces(use);
        all.kernels.insert(key.first);
        ++all.positions;
      }
    return all;
  }

  /// Storing it would save no work, or is not possible.
  bool isNeverStored(Operation *op, ArrayRef<Value> live) const {
    return !estimates.isLongReduction(op) &&
           (isView(op) || isWidening(op) || estimates.isTrivial(live.front()) ||
            !llvm::all_of(live, isStorable));
  }

  /// One kernel needs a result for each of its rows, and can run the loop.
  bool joinsRows(ArrayRef<Value> live, linalg::LinalgOp reduction) {
    Kernel *sole = soleUserByRows(live);
    return sole && takesLoop(*sole, live.front(), reduction) &&
           llvm::all_equal(
               llvm::map_range(live, [&](Value v) { return layoutOf(v); }));
  }

  /// A thread takes a whole block of a short reduction, and reduces it once.
  bool isReducedOnceInBlock(ArrayRef<Value> live, const Demand &demand) {
    Kernel *sole = soleUserByRows(live);
    int64_t ratio = sole ? sole->count.ratioTo(countOf(live.front())) : 0;
    return estimates.of(live.front()).shortReduction && ratio > 1 &&
           ratio <= kShortReduction && llvm::isPowerOf2_64(ratio) &&
           !demand.isInLoop && !sole->rows;
  }

  static bool repeatsMuchCode(const Estimate &estimate, const Demand &demand) {
    return (demand.positions - 1) * estimate.cost > kMaxRepeatedCode ||
           (demand.copies - 1) * estimate.cost > kMaxUnrolledCode;
  }

  /// Once a norm is stored, one kernel can take its loops too.
  static bool isSharedNorm(const Estimate &estimate, const Demand &demand) {
    return estimate.spreadsTotals &&
           (demand.kernels.size() > 1 || demand.isInTile);
  }

  /// A row is still in the cache when a kernel passes over it again.
  static bool isCachedRow(const Estimate &estimate, const Demand &demand,
                          double count) {
    return demand.kernels.size() == 1 && (*demand.kernels.begin())->rows &&
           !demand.isInTile && demand.evaluations <= kMaxLoops * count &&
           !estimate.shortReduction && estimate.cost <= 2 * kMemoryBoundCost;
  }

  /// Padding costs a tile only a test of its coordinates.
  bool isPaddingOfTile(Operation *op, const Demand &demand) const {
    return demand.isInTile && isa<tensor::InsertSliceOp>(op) &&
           estimates.isTrivial(op->getOperand(1));
  }

  /// Cheap work hides behind the loads, unless a reduction does it in each
  /// step. Even then, what is decoded from a smaller array is better left so.
  bool hidesBehindLoads(Value value, const Demand &demand) const {
    Estimate estimate = estimates.of(value);
    // A function of a few values is not cheap once it is spread over millions.
    bool isSpread = demand.evaluations >=
                    std::max(64 * countOf(value).estimate(), kLaunchCost);
    return estimate.cost <= (isSpread ? kFunctionCost : kMemoryBoundCost) &&
           !estimate.shortReduction &&
           (!demand.isInReduction ||
            estimates.bitsOf(value) >= 2 * estimate.sourceBits);
  }

  /// Empty if the kernels that use `live` had better compute it themselves.
  StringRef reasonToStore(Operation *op, ArrayRef<Value> live) {
    if (isNeverStored(op, live))
      return "";
    if (overfills(op, live))
      return "a kernel that computed it would need too many arrays";
    Estimate estimate = estimates.of(live.front());
    if (estimate.longReduction)
      return joinsRows(live, estimate.longReduction)
                 ? ""
                 : "it comes from a long reduction, which its users cannot run";

    Demand demand = demandFor(op, live);
    if (demand.codeAfter > kMaxCode || demand.gathers > kMaxFusedGathers)
      return "the kernel that uses it is long enough";
    if (isReducedOnceInBlock(live, demand))
      return "";
    if (repeatsMuchCode(estimate, demand))
      return "much code would be repeated";
    if (isSharedNorm(estimate, demand))
      return "it is a norm that several kernels, or tiles, read";
    double count = countOf(live.front()).estimate();
    double repeatedWork =
        (demand.evaluations - count * live.size()) * estimate.cost;
    return repeatedWork > kLaunchCost + kTrafficCost * count &&
                   !isCachedRow(estimate, demand, count) &&
                   !isPaddingOfTile(op, demand) &&
                   !hidesBehindLoads(live.front(), demand)
               ? "computing it again for each use would cost more"
               : "";
  }

  /// Results share a kernel if they have as many elements, or if one is the
  /// block-wise reduction that the other needs.
  bool fitsBeside(Value value, const Kernel &kernel) const {
    return llvm::all_of(kernel.outputs, [&](Value other) {
      Value larger = value, smaller = other;
      if (countOf(larger).ratioTo(countOf(smaller)) == 0)
        std::swap(larger, smaller);
      int64_t ratio = countOf(larger).ratioTo(countOf(smaller));
      Operation *reduction = estimates.of(larger).shortReduction;
      return ratio == 1 ||
             (llvm::isPowerOf2_64(ratio) &&
              2 * ratio * storageBits(larger.getType()) <= kPaddingBits &&
              !kernel.rows && reduction &&
              reduction == estimates.of(smaller).shortReduction);
    });
  }

  /// Makes a result one more output of a kernel, if that costs nothing.
  bool joinOutputs(Value value) {
    Uses before = uses.lookup(value);
    for (Kernel *kernel : llvm::reverse(ArrayRef(open).take_back(8))) {
      if (!isStorable(value) ||
          kernel->place->getBlock() != value.getParentBlock() ||
          !fitsBeside(value, *kernel) ||
          kernel->inputs.size() + kernel->outputs.size() + 2 > kMaxArrays ||
          llvm::any_of(before,
                       [&](auto &use) { return use.first.first != kernel; }))
        continue;
      SizeProduct count = countOf(value);
      bool isAlike = count == kernel->count;
      addUse(value, kernel, isAlike ? 0 : ++positionCount,
             Use::ofOutput(count));
      if (reasonToStore(value.getDefiningOp(), value).empty() &&
          (isAlike || !estimates.of(value).longReduction)) {
        kernel->outputs.push_back(value);
        kernel->takesLoops &= isAlike;
        if (kernel->count.divides(count))
          kernel->count = count;
        return true;
      }
      uses[value] = before;
    }
    return false;
  }

  /// Whether `kernel` does nothing but reduce the rows of `value`, whole.
  bool onlyReduces(const Kernel &kernel, Value value, const Use &use) const {
    return kernel.loopCount == 1 && kernel.takesLoops && !kernel.isTiled &&
           kernel.areLoopsShared && kernel.inputs.size() == 1 &&
           kernel.rows == kernel.count && kernel.count.divides(use.rows) &&
           use.isInLoop && use.evaluations == countOf(value).estimate() &&
           llvm::none_of(kernel.ops,
                         [](Operation *op) { return op->hasAttr(kPartNote); });
  }

  /// Whether the host knows all the sizes of `kernel` where `value` is made.
  bool canMoveTo(const Kernel &kernel, Value value) {
    Shape sizes;
    for (Operation *op : kernel.ops)
      for (OpOperand *operand : outerOperands(op)) {
        sizes.append(shapes.of(operand->get()));
        if (AffineExpr size = shapes.sizeOf(operand->get()))
          sizes.push_back(size);
      }
    return kernel.place->getBlock() == value.getParentBlock() &&
           llvm::none_of(sizes, [&](AffineExpr size) {
             return Birth::of(value).isBefore(shapes.graph.birthOf(size));
           });
  }

  /// A kernel that only reduces `value` can just as well compute and store it,
  /// which saves a dispatch. It then runs that early.
  bool joinItsReduction(Value value) {
    Operation *op = value.getDefiningOp();
    if (!estimates.of(value).spreadsTotals)
      return false;
    for (auto [key, use] : uses.lookup(value)) {
      Kernel *kernel = key.first;
      if (!onlyReduces(*kernel, value, use) || !canMoveTo(*kernel, value))
        continue;
      uses[value].remove_if(
          [&](auto &other) { return other.first.first != kernel; });
      kernel->outputs.insert(kernel->outputs.begin(), value);
      kernel->place = op;
      kernel->count = countOf(value);
      kernel->reason = "several kernels read it; this one also reduces it";
      llvm::erase(open, kernel);
      addUse(value, kernel, ++positionCount, Use::ofOutput(kernel->count));
      return true;
    }
    return false;
  }

  // The outcomes.

  /// One kernel can make the results of an op that agree in this.
  std::pair<const void *, const void *> layoutOf(Value value) const {
    auto result = cast<OpResult>(value);
    if (isa<AttentionOp>(result.getOwner()))
      return {};
    AffineMap map;
    if (estimates.isLongReduction(result.getOwner()))
      map = cast<linalg::LinalgOp>(result.getOwner())
                .getIndexingMapMatchingResult(result);
    return {map.getAsOpaquePointer(),
            countOf(value).expression(value.getContext()).getAsOpaquePointer()};
  }

  Kernel &startKernel(Operation *op, ArrayRef<Value> outputs,
                      StringRef reason) {
    Kernel &kernel = kernels.emplace_back();
    kernel.outputs.assign(outputs);
    kernel.place = op;
    kernel.reason = reason;
    kernel.takesLoops = !isa<AttentionOp>(op);
    kernel.count = countOf(outputs.front());
    for (Value output : outputs) {
      // Even a trivial value is read from memory once it is there.
      for (auto [user, position] : llvm::make_first_range(uses[output]))
        user->inputs.insert(output);
      uses.erase(output);
      addUse(output, &kernel, 0, Use::ofOutput(kernel.count));
    }
    return kernel;
  }

  LogicalResult store(Operation *op, ArrayRef<Value> live, StringRef reason) {
    llvm::MapVector<std::pair<const void *, const void *>, SmallVector<Value>>
        byLayout;
    for (Value value : live)
      byLayout[layoutOf(value)].push_back(value);
    for (ArrayRef<Value> outputs : llvm::make_second_range(byLayout)) {
      Kernel &kernel = startKernel(op, outputs, reason);
      if (yielded.contains(outputs.front()) && kernel.takesLoops &&
          !holdsAssertion(op))
        open.push_back(&kernel);
      if (failed(fuse(op, outputs)))
        return failure();
    }
    return success();
  }

  LogicalResult storeInPlace(Operation *op) {
    SmallVector<Value> results(op->getResults());
    Kernel &kernel = startKernel(op, results, "it changes an array in place");
    kernel.isInPlace = true;
    kernel.takesLoops = false;
    for (OpOperand &destination : destinationsOf(op)) {
      Value array = skipReshapes(destination.get());
      if (isUnread(array))
        continue;
      needed.insert(array);
      updated.insert(array);
      overwriters[array] = op;
      // Or else the whole destination would have to be copied.
      for (const Read &read : readsOf(op->getResult(0), shapes))
        if ((isa<UpdateOp>(op) ? read.isIndexed && isStorable(read.value)
                               : read.value == op->getOperand(0)) &&
            comesFrom(read.value, array))
          needed.insert(skipReshapes(read.value));
    }
    AffineExpr lanes =
        isa<UpdateOp>(op) ? shapes.sizeOf(op->getOperand(0)) : nullptr;
    if (lanes || !isa<UpdateOp>(op))
      uses[results.front()].front().second.evaluations =
          (lanes ? SizeProduct(lanes) : countOf(op->getOperand(0))).estimate();
    for (Value other : ArrayRef(results).drop_front())
      uses.erase(other);
    return fuse(op, results.front());
  }

  void addUse(Value value, Kernel *kernel, unsigned position, const Use &use) {
    // A scalar has one position. What cannot be stored needs no count of them.
    if (!isTensor(value) || !isStorable(value))
      position = 0;
    auto [entry, isNew] = uses[value].try_emplace({kernel, position}, use);
    Use &known = entry->second;
    known.evaluations = std::max(known.evaluations, use.evaluations);
    known.copies = std::max(known.copies, use.copies);
    known.codeAfter = std::max(known.codeAfter, use.codeAfter);
    known.gathers = std::max(known.gathers, use.gathers);
    known.rows = known.rows.common(use.rows);
    known.includePlaces(use);
  }

  void enter(Operation *op, Value value, Kernel &kernel, const Use &use) {
    bool isNew = kernel.ops.insert(op);
    kernel.inputs.erase(value);
    if (estimates.of(value).shortReduction == op &&
        countOf(value).divides(use.rows))
      kernel.perBlock.insert(op);
    if (!estimates.of(value).longReduction || isView(op) || !kernel.takesLoops)
      return;
    // Such a value was fused without a look at the kernel's rows.
    if (!isStorable(value) && !estimates.isLongReduction(op))
      return;
    kernel.rows = countOf(value);
    if (use.evaluations > kernel.rows->estimate() ||
        estimates.isLongReduction(op))
      kernel.perRow.insert(op);
    if (isNew && estimates.isLongReduction(op)) {
      ++kernel.loopCount;
      kernel.isTiled |= op->hasAttr(kTiledNote);
      kernel.areLoopsShared &= isShared(cast<linalg::LinalgOp>(op));
      kernel.doLoopsSuitOneThread &= suitsOneThread(cast<linalg::LinalgOp>(op));
    }
  }

  /// Makes `op` part of each kernel that uses `values`.
  LogicalResult fuse(Operation *op, ArrayRef<Value> values) {
    DenseMap<std::pair<unsigned, const void *>, unsigned> positions;
    double code = costOf(op);
    for (Value value : values) {
      SmallVector<Read> reads = readsOf(cast<OpResult>(value), shapes);
      Uses mine = std::move(uses[value]);
      uses.erase(value);
      for (auto &[key, use] : mine) {
        auto [kernel, position] = key;
        enter(op, value, *kernel, use);
        if (kernel->perRow.contains(op))
          use.evaluations = countOf(value).estimate();
        for (const Read &read : reads) {
          if (kernel->isInPlace && op == kernel->place &&
              isTensor(read.value) && !read.position)
            continue;
          if (failed(requireIfFromHost(kernel->place, read.value)))
            return failure();
          if (!estimates.isTrivial(read.value))
            kernel->inputs.insert(read.value);
          if (estimates.isGiven(read.value))
            continue;
          unsigned next =
              read.position
                  ? positions
                        .try_emplace({position, read.position}, ++positionCount)
                        .first->second
                  : position;
          addUse(read.value, kernel, next, use.through(read, code));
        }
      }
    }
    return success();
  }

  Shapes &shapes;
  Estimates estimates;
  std::deque<Kernel> kernels;
  /// The kernels that more results may join.
  SmallVector<Kernel *> open;
  DenseMap<Value, Uses> uses;
  /// What the host needs in memory; what a block ends with; and what an op
  /// changes in place.
  DenseSet<Value> needed, yielded, updated;
  /// The first op that may change an array in place.
  DenseMap<Value, Operation *> overwriters;
  unsigned positionCount = 0;
};
} // namespace

FailureOr<Plan> planDispatches(func::FuncOp function, Shapes &shapes) {
  Planner planner(function, shapes);
  if (failed(planner.planBlock(function.front())))
    return failure();
  return planner.takePlan();
}

} // namespace mlir::spirv_ext
