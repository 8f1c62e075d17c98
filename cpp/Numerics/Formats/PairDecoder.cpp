#include "Numerics/Formats/PairDecoder.h"

#include "Dialect/Program.h"

namespace mlir::spirv_ext {

constexpr int kHalfMantissaBits = 10, kHalfBias = 15;

static int64_t inHalves(int64_t bits) { return bits * 0x00010001; }
static int64_t inBytes(int64_t bits) { return bits * 0x01010101; }

static Int moveBit(Int word, int from, int to) {
  return to > from ? word << (to - from) : word >> (from - to);
}

/// For each byte of `word`, what to set in the top byte of its f16: the sign,
/// and the whole exponent for an infinity or a NaN.
static Int signsAndSpecials(const Format &format, Int word) {
  // Each sum carries into bit 7 of its own byte, and no further.
  Int sizes = word & inBytes(0x7F);
  bool isZeroNaN = format.specials == Specials::NaNAtNegativeZero;
  Int special = isZeroNaN ? word & ~(sizes + inBytes(0x7F))
                          : sizes + inBytes(0x7F - format.maxCode());
  special = special & inBytes(0x80);
  // 0x7C keeps the mantissa, which tells NaN from infinity; 0x7E is NaN.
  return (special - (special >> (isZeroNaN ? 6 : 5))) | (word & inBytes(0x80));
}

/// The lanes at bits `position` and `position + 16`, as a vector<2xf16>.
Value PairDecoder::decodePair(const Format &format, Int word, int position,
                              const Policy &policy, bool isShrunk) {
  auto type = VectorType::get(2, e.getF16Type());
  auto halves = [&](Int bits) -> Value {
    return spirv::BitcastOp::create(e, type, bits.value);
  };
  auto constant = [&](double number) -> Value {
    return spirv::ConstantOp::create(
        e, type,
        DenseElementsAttr::get(type, Attribute(e.getF16FloatAttr(number))));
  };

  int lowest = kHalfMantissaBits - format.mantissaBits;
  Int size = moveBit(word, position, lowest) &
             inHalves(format.magnitudeMask() << lowest);
  if (!isShrunk) {
    Value asNormal =
        halves(size + inHalves(shrinkage(format) << kHalfMantissaBits));
    Value asSubnormal = spirv::GLFmaOp::create(
        e, type, asNormal, constant(2),
        constant(-std::ldexp(1.0, format.minExponent())));
    size = {e, spirv::BitcastOp::create(
                   e, e.getI32Type(),
                   spirv::GLFMinOp::create(e, asNormal, asSubnormal))};
  }

  int sign = position + format.width() - 1;
  if (format.hasNaN() &&
      (policy.keepsNaN() || (format.hasInfinity() && policy.keepsInfinity())))
    return halves(size | (moveBit(signsAndSpecials(format, word), sign, 15) &
                          inHalves(0xFF00)));
  return halves(size | (moveBit(word, sign, 15) & inHalves(0x8000)));
}

/// The furthest word of which the integer `code` is a run of bits, and the
/// position of that run.
static std::pair<Value, int> sourceWord(Value code) {
  std::pair<Value, int> found;
  int width = bitWidth(code.getType()), position = 0;
  while (Operation *op = code.getDefiningOp()) {
    APInt shift;
    if (isa<arith::ShRUIOp, arith::ShRSIOp>(op) &&
        matchPattern(op->getOperand(1), m_ConstantInt(&shift)))
      position += shift.getLimitedValue(64);
    else if (!isa<arith::TruncIOp, arith::ExtUIOp, arith::ExtSIOp>(op))
      break;
    code = op->getOperand(0);
    if (position + width > int(bitWidth(code.getType())))
      break;
    if (code.getType().isInteger(32))
      found = {code, position};
  }
  return found;
}

int PairDecoder::shrinkage(const Format &format) {
  return kHalfBias - format.bias;
}

std::optional<Real> PairDecoder::decode(Value value, const Policy &policy,
                                        bool isShrunk) {
  const Format &format = *Format::of(value.getType());
  auto cast = value.getDefiningOp<arith::BitcastOp>();
  if (!cast || format.width() > 8 || format.leastExponent() < 1 - kHalfBias)
    return std::nullopt;
  auto [word, position] = sourceWord(cast.getIn());
  if (!word || position % llvm::bit_ceil(unsigned(format.width())) != 0)
    return std::nullopt;

  Value &pair = pairs[{e.getInsertionBlock(), word, value.getType(),
                       position % 16, unsigned(policy.flags), isShrunk}];
  if (!pair)
    pair = decodePair(format, {e, word}, position % 16, policy, isShrunk);
  Operation *lane = spirv::FConvertOp::create(
      e, e.getF32Type(),
      spirv::CompositeExtractOp::create(e, pair, position / 16));
  if (isShrunk)
    lane->setAttr(kSubnormalsNote, e.getUnitAttr());
  return Real(e, lane->getResult(0));
}

void PairDecoder::skipConversions(spirv::GLPackHalf2x16Op op) {
  auto pair = op.getOperand().getDefiningOp<spirv::CompositeConstructOp>();
  Values halves;
  for (Value wide : pair ? ValueRange(pair->getOperands()) : ValueRange())
    if (auto widened = wide.getDefiningOp<spirv::FConvertOp>();
        widened && widened.getOperand().getType().isF16())
      halves.push_back(widened.getOperand());
  if (halves.size() != 2)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op->replaceAllUsesWith(spirv::BitcastOp::create(
      b, op.getType(),
      spirv::CompositeConstructOp::create(b, VectorType::get(2, b.getF16Type()),
                                          halves)));
  op.erase();
}

} // namespace mlir::spirv_ext
