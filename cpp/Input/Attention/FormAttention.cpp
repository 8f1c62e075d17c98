#include "Analysis/Reductions.h"
#include "Dialect/Program.h"
#include "Input/Attention/Attention.h"
#include "Input/Attention/Formulas.h"
#include "Input/Attention/Trail.h"
#include "Input/Normalize/Simplify.h"
#include "Input/Normalize/TensorBuilder.h"
#include "Support/Explain.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-form-attention"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_FORMATTENTION
#include "Support/Passes.h.inc"

/// Later stages count on these.
static void requireSizes(AttentionOp op) {
  TensorBuilder b(op);
  Indices query = b.sizesOf(op.getQuery()), key = b.sizesOf(op.getKey()),
          value = b.sizesOf(op.getValue());
  unsigned heads = query.size() - 3, rows = heads + 1, depth = heads + 2;
  b.requireEqual(without(key, depth), without(value, depth),
                 "attention needs a value for each key");
  b.requireEqual(with(with(query, heads, 0), rows, 0),
                 with(with(key, heads, 0), rows, 0),
                 "the queries and keys of attention must agree in their batch "
                 "and their depth");
  b.require((key[heads] > 0) & (key[depth] > 0) & (value[depth] > 0),
            "attention needs at least one head, of at least one element");
  // PoCL would take minutes to compile the loops for more levels of the tree.
  if (query[depth].value && key[depth].value)
    b.require(key[depth] <= kGroupTerms,
              "a depth of attention past 4096 must be static");
  b.require(query[heads] % max(key[heads], 1) == 0,
            "the heads of attention's keys must divide those of its queries");
  Indices scores = with(query, depth, key[rows]);
  for (Value operand : {Value(op.getMask()), Value(op.getBias())})
    for (auto [size, wanted] :
         llvm::zip(operand ? b.sizesOf(operand) : Indices(), scores))
      if (!size.is(1))
        b.require(size == wanted,
                  "each size of attention's mask or bias must be that of the "
                  "scores, or a static 1");
}

/// Front ends turn a Boolean mask into a choice between 0 and -inf. As a mask
/// again, it lets a kernel skip tiles.
static void restoreMask(AttentionOp op) {
  Value bias = op.getMask() ? nullptr : op.getBias();
  auto choice =
      bias ? originOf(bias).getDefiningOp<arith::SelectOp>() : nullptr;
  if (!choice)
    return;
  std::array sides = {numberIn(choice.getTrueValue()),
                      numberIn(choice.getFalseValue())};
  if (!llvm::is_contained(sides, 0.0) || !llvm::is_contained(sides, -INFINITY))
    return;
  TensorBuilder b(op);
  op.getMaskMutable().assign(b.combine(
      bias, b.empty(b.sizesOf(bias), b.getI1Type()), [&](ValueRange in) {
        return (bits(attention::widen(b, in[0])) << 1 == 0).value;
      }));
  op.getBiasMutable().clear();
}

namespace {
struct FormAttentionPass final : impl::FormAttentionBase<FormAttentionPass> {
  using Base::Base;

  void findChains(func::FuncOp function) {
    bool hasFound = false;
    function.walk([&](linalg::LinalgOp op) {
      Location loc = op.getLoc();
      if (!restateSoftmaxChain(op))
        return;
      explain(loc, "attention",
              "this product, the softmax and the product before it become "
              "attention");
      hasFound = true;
      ++foundCount;
    });
    if (hasFound)
      simplify(function);
  }

  void runOnOperation() override {
    bool isFast = matmul == "fast";
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (isFast)
        findChains(function);
      SmallVector<AttentionOp> ops;
      function.walk([&](AttentionOp op) { ops.push_back(op); });
      for (AttentionOp op : ops) {
        LLVM_DEBUG(llvm::dbgs() << op << "\n");
        requireSizes(op);
        if (isFast) {
          op->setAttr(kFastProductNote, UnitAttr::get(&getContext()));
          restoreMask(op);
        }
        splitCount += splitKeys(op);
      }
      if (!ops.empty())
        simplify(function);
    }
  }
};
} // namespace

} // namespace mlir::spirv_ext
