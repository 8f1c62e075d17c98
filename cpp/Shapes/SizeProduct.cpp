#include "Shapes/SizeProduct.h"

namespace mlir::spirv_ext {

AffineExpr product(ArrayRef<AffineExpr> sizes, MLIRContext *context) {
  AffineExpr result = getAffineConstantExpr(1, context);
  for (AffineExpr size : sizes)
    result = result * size;
  return result;
}

std::optional<int64_t> constantOf(AffineExpr size) {
  auto number = dyn_cast<AffineConstantExpr>(size);
  return number ? std::optional(number.getValue()) : std::nullopt;
}

SizeProduct::SizeProduct(ArrayRef<AffineExpr> sizes) {
  for (Shape pending(sizes); !pending.empty();) {
    AffineExpr size = pending.pop_back_val();
    int64_t next;
    if (auto number = constantOf(size);
        number && !llvm::MulOverflow(constant, *number, next))
      constant = next;
    else if (auto pair = dyn_cast<AffineBinaryOpExpr>(size);
             pair && size.getKind() == AffineExprKind::Mul)
      pending.append({pair.getLHS(), pair.getRHS()});
    else
      open.push_back(size.getAsOpaquePointer());
  }
  llvm::sort(open);
}

SizeProduct SizeProduct::common(const SizeProduct &other) const {
  SizeProduct result;
  result.constant = std::gcd(constant, other.constant);
  std::set_intersection(open.begin(), open.end(), other.open.begin(),
                        other.open.end(), std::back_inserter(result.open));
  return result;
}

bool SizeProduct::divides(const SizeProduct &other) const {
  return constant > 0 && other.constant > 0 && common(other) == *this;
}

SizeProduct SizeProduct::over(const SizeProduct &divisor) const {
  SizeProduct result;
  result.constant = constant / divisor.constant;
  std::set_difference(open.begin(), open.end(), divisor.open.begin(),
                      divisor.open.end(), std::back_inserter(result.open));
  return result;
}

int64_t SizeProduct::ratioTo(const SizeProduct &divisor) const {
  return divisor.divides(*this) && open == divisor.open
             ? constant / divisor.constant
             : 0;
}

AffineExpr SizeProduct::expression(MLIRContext *context) const {
  // By their text, since the order of addresses differs from run to run.
  SmallVector<std::pair<std::string, AffineExpr>> sizes;
  for (const void *size : open) {
    auto &[text, expr] =
        sizes.emplace_back("", AffineExpr::getFromOpaquePointer(size));
    llvm::raw_string_ostream(text) << expr;
  }
  llvm::sort(sizes, llvm::less_first());
  return product(llvm::to_vector(llvm::make_second_range(sizes)), context) *
         constant;
}

double SizeProduct::estimate() const {
  return std::abs(double(constant)) * std::pow(256.0, open.size());
}

} // namespace mlir::spirv_ext
