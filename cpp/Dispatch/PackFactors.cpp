// Matrix units are fed by wide loads. A factor whose lines are not aligned, as
// those of an odd matrix or of an image's windows, or whose elements must be
// decoded, starves them. So where each element is used often, it is first
// copied once: into the units' type, with a padded reduction loop as its last
// dimension.

#include "Analysis/MatrixUnits.h"
#include "Analysis/Reductions.h"
#include "Analysis/Strides.h"
#include "Input/Normalize/TensorBuilder.h"
#include "Support/Passes.h"
#include "Target/Layout.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

#define DEBUG_TYPE "spirv-ext-pack-factors"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_PACKFACTORS
#include "Support/Passes.h.inc"

/// The elements of one wide load, and the steps that a padded loop is a
/// multiple of.
constexpr int64_t kWideElements = 8, kPaddedSteps = 32;
/// Padding would outweigh a shorter loop.
constexpr int64_t kLeastSteps = 3;
/// The uses of each element from which on a copy pays: if it must be aligned,
/// and if it must only be decoded. And the least multiplications in all.
constexpr int64_t kUsesToAlign = 128, kUsesToDecode = 1024,
                  kLeastWork = 1 << 28;

/// The numbers below `count`, with `last` moved to the end.
static SmallVector<unsigned> withLast(unsigned last, unsigned count) {
  auto order = llvm::to_vector(llvm::seq(count));
  std::rotate(order.begin() + last, order.begin() + last + 1, order.end());
  return order;
}

namespace {
class Packer {
public:
  Packer(linalg::GenericOp op, const Contraction &contraction, Type element)
      : op(op), contraction(contraction), element(element), b(op) {
    for (Range range :
         cast<linalg::LinalgOp>(*op).createLoopRanges(b, b.getLoc()))
      counts.push_back(b.indexOf(range.size));
  }

  bool run() {
    if (!llvm::all_of(contraction.sides, isCastOfInput) ||
        op.getNumDpsInputs() != 2 || !chooseLoop())
      return false;
    Int work = product(counts);
    std::array<Bool, 2> pays;
    for (unsigned side : {0, 1})
      pays[side] = (work >= kLeastWork) & paysFor(side);
    Bool isPacked = pays[0] | pays[1];
    if (isPacked.is(false))
      return false;
    b.replace(op, branch(
                      isPacked, [&] { return Values{pack(pays)}; },
                      [&] { return Values(b.clone(*op)->getResults()); }));
    return true;
  }

private:
  static bool isCastOfInput(const Contraction::Side &side) {
    return side.factor.inputs.size() == 1 && side.factor.captured.empty() &&
           llvm::all_of(side.factor.ops, llvm::IsaPred<arith::ExtFOp>);
  }
  OpOperand &inputOf(unsigned side) const {
    return *contraction.sides[side].factor.inputs.front();
  }
  std::optional<unsigned> dimOf(unsigned side, unsigned loop) {
    AffineMap map = op.getMatchingIndexingMap(&inputOf(side));
    auto uses = llvm::count_if(map.getResults(), [&](AffineExpr index) {
      return index.isFunctionOfDim(loop);
    });
    return uses == 1 ? map.getResultPosition(b.getAffineDimExpr(loop))
                     : std::nullopt;
  }

  /// The longest reduction loop that both inputs have as a dimension.
  bool chooseLoop() {
    SmallVector<unsigned> steps;
    op.getReductionDims(steps);
    lastStep = steps.back();
    int64_t longest = 0;
    for (unsigned each : steps)
      if (int64_t length =
              counts[each].value ? INT64_MAX : counts[each].literal;
          dimOf(0, each) && dimOf(1, each) && length > longest)
        loop = each, longest = length;
    return longest >= kLeastSteps;
  }

  /// Whether wide loads reach the input, if `inner` is the last reduction loop.
  Bool isAligned(unsigned side, unsigned inner) {
    auto along = dyn_cast<AffineDimExpr>(contiguousIndex(inputOf(side)));
    ArrayRef<unsigned> lines = contraction.sides[side].loops;
    if (!along || (along.getPosition() != inner &&
                   (lines.empty() || along.getPosition() != lines.back())))
      return false;
    Int count = counts[along.getPosition()];
    return count % (count.value ? 2 * kWideElements : kWideElements) == 0;
  }

  bool isNarrow(unsigned side) const {
    Value tensor = inputOf(side).get();
    for (Operation *from; (from = tensor.getDefiningOp()) &&
                          (isWidening(from) || isView(from)) &&
                          isTensor(from->getOperand(0));)
      tensor = from->getOperand(0);
    return bitWidth(tensor.getType()) < bitWidth(element);
  }

  Bool paysFor(unsigned side) {
    Int uses = 1;
    for (auto [each, count] : llvm::enumerate(counts))
      if (!op.getMatchingIndexingMap(&inputOf(side))
               .getResultPosition(b.getAffineDimExpr(each)) &&
          (llvm::is_contained(contraction.sides[1 - side].loops, each) ||
           op.getIteratorTypesArray()[each] == utils::IteratorType::reduction))
        uses = uses * count;
    // Where only the count of uses is open, it is not worth a branch.
    Bool isMisaligned = !isAligned(side, lastStep);
    if (uses.value && !isMisaligned.value)
      return isMisaligned;
    return (isMisaligned & (uses >= kUsesToAlign)) |
           (Bool(isNarrow(side)) & (uses >= kUsesToDecode));
  }

  /// The input with `loop` as its last dimension, which has `steps` elements.
  void copy(linalg::GenericOp packed, unsigned side, Int steps) {
    OpOperand &input = packed->getOpOperand(inputOf(side).getOperandNumber());
    unsigned dim = *dimOf(side, loop);
    Indices sizes = without(b.sizesOf(input.get()), dim);
    sizes.push_back(counts[loop]);
    AffineMap toCopy = AffineMap::getPermutationMap(withLast(dim, sizes.size()),
                                                    b.getContext());
    Value moved = b.generic(
        input.get(), b.empty(sizes, element),
        {inversePermutation(toCopy), b.getMultiDimIdentityMap(sizes.size())},
        SmallVector(sizes.size(), utils::IteratorType::parallel),
        [&](ValueRange in) { return convert(in[0], element); });
    if (steps.value || steps.literal != counts[loop].literal)
      moved = b.insert(moved,
                       b.filled(with(sizes, sizes.size() - 1, steps),
                                fromBits(b, 0, element)),
                       Indices(sizes.size(), 0));
    moved.getDefiningOp()->setAttr(
        kStoredNote,
        b.getStringAttr("matrix units load this form of a factor fastest"));

    SmallVector<AffineMap> maps = packed.getIndexingMapsArray();
    maps[input.getOperandNumber()] =
        toCopy.compose(maps[input.getOperandNumber()]);
    packed.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
    input.set(moved);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(packed.getBody());
    BlockArgument argument = packed.getMatchingBlockArgument(&input);
    Type old = argument.getType();
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(argument.getUses()));
    argument.setType(element);
    for (OpOperand *use : uses)
      if (auto wider = dyn_cast<arith::ExtFOp>(use->getOwner()))
        wider.replaceAllUsesWith(convert(argument, wider.getType())),
            stale.push_back(wider);
      else
        use->set(convert(argument, old));
  }

  /// Exactly, since the units can hold the factor.
  Value convert(Value value, Type type) {
    if (value.getType() != type && !value.getType().isF32())
      value = arith::ExtFOp::create(b, b.getF32Type(), value);
    return value.getType() == type ? value
                                   : arith::TruncFOp::create(b, type, value);
  }

  Value pack(std::array<Bool, 2> pays) {
    Int steps = counts[loop];
    bool isPadded = !(steps % kWideElements == 0).is(true);
    if (isPadded) {
      int64_t unit = steps.value || steps.literal > 8 * kPaddedSteps
                         ? kPaddedSteps
                         : kWideElements;
      steps = divideUp(steps, unit) * unit;
    }
    // Not through `b`, which would later look at the ops that are erased here.
    auto packed = cast<linalg::GenericOp>(
        OpBuilder(b.getInsertionBlock(), b.getInsertionPoint()).clone(*op));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(packed);
    for (unsigned side : {0, 1})
      if (isPadded || !pays[side].is(false) || !isAligned(side, loop).is(true))
        copy(packed, side, steps);
    llvm::for_each(stale, std::mem_fn(&Operation::erase));
    IRRewriter rewriter(packed);
    (void)linalg::interchangeGenericOp(rewriter, packed,
                                       withLast(loop, op.getNumLoops()));
    return packed.getResult(0);
  }

  linalg::GenericOp op;
  const Contraction &contraction;
  Type element;
  TensorBuilder b;
  Indices counts;
  /// The reduction loop that is last now, and the one that is going to be.
  unsigned lastStep, loop;
  /// Casts to erase once `b` no longer stands at one of them.
  SmallVector<Operation *> stale;
};

struct PackFactorsPass final : impl::PackFactorsBase<PackFactorsPass> {
  using Base::Base;

  void runOnOperation() override {
    Target target = Target::of(getOperation());
    getOperation().walk([&](linalg::GenericOp op) {
      if (!op->hasAttr(kFastProductNote) || !op.hasPureTensorSemantics() ||
          op.hasIndexSemantics())
        return;
      std::optional<Contraction> contraction =
          Contraction::match(op, statedLoops(op));
      if (!contraction || !contraction->isWorthTiling() ||
          contraction->mostLines(contraction->shorterSide()) <= kFewLines)
        return;
      Units units = UnitChoice::of(op, *contraction, target).units;
      Location loc = op.getLoc();
      if (!units || !Packer(op, *contraction, units.getAType()).run())
        return;
      LLVM_DEBUG(llvm::dbgs() << loc << "\n");
      ++productCount;
    });
  }
};
} // namespace

} // namespace mlir::spirv_ext
