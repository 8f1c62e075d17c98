#ifndef SPIRV_EXT_TENSORS_FACTORS_H
#define SPIRV_EXT_TENSORS_FACTORS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

using Shape = SmallVector<AffineExpr, 4>;

AffineExpr product(ArrayRef<AffineExpr> sizes, MLIRContext *context);
std::optional<int64_t> constantOf(AffineExpr size);

/// A count of elements as a product, so that counts can be compared whatever
/// the order and grouping of their dimensions.
class Factors {
public:
  Factors() = default;
  Factors(ArrayRef<AffineExpr> sizes);

  bool operator==(const Factors &other) const {
    return constant == other.constant && open == other.open;
  }
  bool operator!=(const Factors &other) const { return !(*this == other); }
  /// The factors that both have.
  Factors common(const Factors &other) const;
  /// Whether it certainly does, and neither is known to be zero.
  bool divides(const Factors &other) const;
  /// Needs `divisor.divides(*this)`.
  Factors over(const Factors &divisor) const;
  /// How many times `divisor` fits; 0 unless that is a certain whole number.
  int64_t ratioTo(const Factors &divisor) const;

  AffineExpr expression(MLIRContext *context) const;
  /// The count if every open size had a middling value.
  double estimate() const;

  int64_t constant = 1;

private:
  SmallVector<const void *, 2> open;
};

} // namespace mlir::spirv_ext

#endif
