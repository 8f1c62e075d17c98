// What the planner and the schedules both need to know of a reduction.

#ifndef SPIRV_EXT_ANALYSIS_REDUCTIONS_H
#define SPIRV_EXT_ANALYSIS_REDUCTIONS_H

#include "Analysis/Accumulation.h"
#include "Shapes/SizeProduct.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// The tree adds the terms of each block in order, then the sums of the blocks
/// in groups, then those sums in groups again, and so on.
constexpr int64_t kBlockTerms = 32, kGroupSize = 128;
constexpr int64_t kGroupTerms = kBlockTerms * kGroupSize;
/// On a linalg op: it sums in the tree, with this many terms in a block.
constexpr StringLiteral kTreeNote = "spirv_ext.note.tree";
/// On a linalg op: its last loop counts parts, each of which takes only its own
/// run of this many steps. A sole part takes all steps.
constexpr StringLiteral kPartNote = "spirv_ext.note.part";

/// A reduction of up to this many steps is unrolled. A longer one is a loop.
constexpr int64_t kShortReduction = 64;

/// The terms in a block of the tree; 0 unless `op` sums in it.
int64_t blockTermsOf(linalg::LinalgOp op);
/// The steps of a part; 0 unless `op` was split.
int64_t partStepsOf(linalg::LinalgOp op);
/// Whether every result may take its terms in any order.
bool isOrderFree(linalg::LinalgOp op);
/// Whether the tree applies: a result is a float sum, and the order of all
/// others is free.
bool followsTree(linalg::LinalgOp op);
/// The trip counts as far as types show them. Symbol N stands for that of loop
/// N.
Shape statedLoops(linalg::LinalgOp op);
/// Whether threads can share the steps.
bool isParallel(linalg::LinalgOp op);

/// The trip counts of the reduction loops, out of those of all loops.
Shape reductionShape(linalg::LinalgOp op, ArrayRef<AffineExpr> loops);
/// The most steps toward one result, or INT64_MAX if that is not known.
int64_t mostSteps(linalg::LinalgOp op, ArrayRef<AffineExpr> loops);
/// The steps toward one result, if every open size had a middling value.
double likelySteps(linalg::LinalgOp op, ArrayRef<AffineExpr> loops);
bool isLongReduction(linalg::LinalgOp op, ArrayRef<AffineExpr> loops);

bool dependsOn(linalg::LinalgOp op, AffineExpr index, utils::IteratorType kind);
/// Whether neighbouring steps read neighbouring elements.
bool isAlongMemory(linalg::LinalgOp op);
/// Whether some threads can load the terms of a row together, and then take
/// them in order.
bool isStaged(linalg::LinalgOp op);

} // namespace mlir::spirv_ext

#endif
