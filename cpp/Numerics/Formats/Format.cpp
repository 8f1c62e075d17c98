#include "Numerics/Formats/Format.h"

namespace mlir::spirv_ext {

static constexpr Format kFormats[] = {
    {APFloat::S_IEEEsingle, 1, 8, 23, 127, Specials::Ieee},
    {APFloat::S_IEEEdouble, 1, 11, 52, 1023, Specials::Ieee},
    {APFloat::S_IEEEhalf, 1, 5, 10, 15, Specials::Ieee},
    {APFloat::S_BFloat, 1, 8, 7, 127, Specials::Ieee},
    {APFloat::S_Float8E5M2, 1, 5, 2, 15, Specials::Ieee},
    {APFloat::S_Float8E4M3, 1, 4, 3, 7, Specials::Ieee},
    {APFloat::S_Float8E3M4, 1, 3, 4, 3, Specials::Ieee},
    {APFloat::S_Float8E4M3FN, 1, 4, 3, 7, Specials::NaNAtTop},
    {APFloat::S_Float8E5M2FNUZ, 1, 5, 2, 16, Specials::NaNAtNegativeZero},
    {APFloat::S_Float8E4M3FNUZ, 1, 4, 3, 8, Specials::NaNAtNegativeZero},
    {APFloat::S_Float8E4M3B11FNUZ, 1, 4, 3, 11, Specials::NaNAtNegativeZero},
    {APFloat::S_Float8E8M0FNU, 0, 8, 0, 127, Specials::NaNAtTop},
    {APFloat::S_Float6E2M3FN, 1, 2, 3, 1, Specials::None},
    {APFloat::S_Float6E3M2FN, 1, 3, 2, 3, Specials::None},
    {APFloat::S_Float4E2M1FN, 1, 2, 1, 1, Specials::None},
};

const Format *Format::of(Type type) {
  auto floatType = dyn_cast<FloatType>(getElementTypeOrSelf(type));
  if (!floatType)
    return nullptr;
  auto semantics = APFloat::SemanticsToEnum(floatType.getFloatSemantics());
  for (const Format &format : kFormats)
    if (format.semantics == semantics)
      return &format;
  return nullptr;
}

const Format *Format::ofSmall(Type type) {
  const Format *format = of(type);
  return format && format->width() < 32 ? format : nullptr;
}

const Format &Format::f32() { return kFormats[0]; }

int64_t Format::maxCode() const {
  if (hasInfinity())
    return magnitudeMask() - leastNormalCode();
  return magnitudeMask() - (specials == Specials::NaNAtTop);
}

int64_t Format::nanCode() const {
  if (hasInfinity())
    return maxCode() + 1 + leastNormalCode() / 2;
  return maxCode() + hasNaN();
}

double Format::maxValue() const {
  int64_t significand = leastNormalCode() + maxCode() % leastNormalCode();
  return std::ldexp(double(significand), maxExponent() - mantissaBits);
}

bool Format::holdsFiniteValuesOf(const Format &other) const {
  return signBits >= other.signBits && mantissaBits >= other.mantissaBits &&
         leastExponent() <= other.leastExponent() &&
         maxValue() >= other.maxValue() &&
         hasNegativeZero() >= other.hasNegativeZero();
}

bool Format::holds(const Format &other) const {
  return holdsFiniteValuesOf(other) && hasInfinity() >= other.hasInfinity() &&
         hasNaN() >= other.hasNaN();
}

} // namespace mlir::spirv_ext
