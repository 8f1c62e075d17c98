// Reductions, taken apart into what each step reads and what it does.

#ifndef SPIRV_EXT_ANALYSIS_CONTRACTION_H
#define SPIRV_EXT_ANALYSIS_CONTRACTION_H

#include "Shapes/SizeProduct.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// On a linalg op: it is worth tiling.
constexpr StringLiteral kTiledNote = "spirv_ext.note.tiled";

/// A value in the body of a linalg op that does not depend on a running result,
/// with all that leads to it.
struct Slice {
  static std::optional<Slice> of(linalg::LinalgOp op, Value value);

  Value value;
  SmallVector<Operation *> ops = {};
  SmallVector<OpOperand *> inputs = {};
  /// Scalars from outside the op.
  SmallVector<Value> captured = {};
};

/// A reduction with one result, whose terms can be computed apart from its
/// steps. A step takes one term, or the two factors of an `fma`.
struct Fold {
  static std::optional<Fold> match(linalg::LinalgOp op);

  Operation *step;
  SmallVector<Slice, 2> terms = {};
};

/// A side of a product that has no more lines than this gains nothing by tiles.
constexpr int64_t kFewLines = 8;

/// A reduction of products, whose results form a batch of matrices. One factor
/// is the same along each row, and the other along each column.
struct Contraction {
  static std::optional<Contraction> match(linalg::LinalgOp op,
                                          ArrayRef<AffineExpr> loops);

  struct Side {
    Slice factor;
    /// The loops of this factor alone, in the result's order, and their sizes.
    SmallVector<unsigned> loops = {};
    Shape shape = {};
    /// Whether neighbouring steps read neighbouring elements.
    bool isAlongSteps = false;
  };

  bool isWorthTiling() const;
  /// INT64_MAX if the count is not known.
  int64_t mostLines(unsigned side) const;
  unsigned shorterSide() const { return mostLines(1) < mostLines(0); }

  /// The factor that varies with the row, and the one with the column.
  std::array<Side, 2> sides;
  /// From the product to the new total.
  SmallVector<Operation *> step;
  SmallVector<unsigned> batchLoops = {};
  Shape batchShape = {}, stepShape = {};
};

} // namespace mlir::spirv_ext

#endif
