#ifndef SPIRV_EXT_SHAPES_SIZEPRODUCT_H
#define SPIRV_EXT_SHAPES_SIZEPRODUCT_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

using Shape = SmallVector<AffineExpr, 4>;

AffineExpr product(ArrayRef<AffineExpr> sizes, MLIRContext *context);
std::optional<int64_t> constantOf(AffineExpr size);

/// A count of elements as a product, so that counts can be compared whatever
/// the order and grouping of their dimensions.
class SizeProduct {
public:
  SizeProduct() = default;
  SizeProduct(ArrayRef<AffineExpr> sizes);

  bool operator==(const SizeProduct &other) const {
    return constant == other.constant && open == other.open;
  }
  bool operator!=(const SizeProduct &other) const { return !(*this == other); }
  /// The factors that both have.
  SizeProduct common(const SizeProduct &other) const;
  /// Whether it certainly does, and neither is known to be zero.
  bool divides(const SizeProduct &other) const;
  /// Needs `divisor.divides(*this)`.
  SizeProduct over(const SizeProduct &divisor) const;
  /// How many times `divisor` fits; 0 unless that is a certain whole number.
  int64_t ratioTo(const SizeProduct &divisor) const;

  AffineExpr expression(MLIRContext *context) const;
  /// The count if every open size had a middling value.
  double estimate() const;

  int64_t constant = 1;

private:
  SmallVector<const void *, 2> open;
};

} // namespace mlir::spirv_ext

#endif
