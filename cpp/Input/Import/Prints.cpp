#include "Input/Import/GpuOps.h"
#include "llvm/Support/Regex.h"

namespace mlir::spirv_ext {

/// The host knows only the widths that memory has.
static void widenOddInteger(OpOperand &value, bool isSigned) {
  auto type = dyn_cast<IntegerType>(value.get().getType());
  if (!type || !type.isSignless() || type.getWidth() > 64 ||
      llvm::isPowerOf2_32(type.getWidth()))
    return;
  ImplicitLocOpBuilder b(value.getOwner()->getLoc(), value.getOwner());
  Type wide = b.getIntegerType(llvm::bit_ceil(type.getWidth()));
  value.set(isSigned ? Value(arith::ExtSIOp::create(b, wide, value.get()))
                     : arith::ExtUIOp::create(b, wide, value.get()));
}

/// The host fills the format in, so each conversion must suit its value.
static LogicalResult fitToFormat(gpu::PrintfOp op) {
  static const llvm::Regex kConversion(
      "^%[-+ "
      "#0]*[0-9]{0,3}(\\.[0-9]{0,3})?(hh|h|ll|l|z|j|t)?([diuoxXcfFeEgG])");
  MutableArrayRef<OpOperand> values = op->getOpOperands();
  StringRef rest = op.getFormat();
  while (!(rest = rest.drop_until([](char c) { return c == '%'; })).empty()) {
    if (rest.consume_front("%%"))
      continue;
    SmallVector<StringRef> parts;
    if (!kConversion.match(rest, &parts))
      return op.emitOpError(
          "can have only the conversions d, i, u, o, x, c, f, e "
          "and g, with widths of at most three digits");
    bool isForFloat = StringRef("feg").contains_insensitive(parts.back());
    if (values.empty() ||
        isa<FloatType>(values.front().get().getType()) != isForFloat)
      return op.emitOpError()
             << "needs " << (isForFloat ? "a float" : "an integer") << " for '"
             << parts.front() << "'";
    widenOddInteger(values.front(), StringRef("di").contains(parts.back()));
    values = values.drop_front();
    rest = rest.drop_front(parts.front().size());
  }
  if (!values.empty())
    return op.emitOpError("has more values than its format takes");
  return success();
}

/// As MLIR's own runners write it.
static std::string formatFor(Type element, ArrayRef<int64_t> shape) {
  if (!shape.empty())
    return "( " +
           llvm::join(
               SmallVector<std::string>(shape.front(),
                                        formatFor(element, shape.drop_front())),
               ", ") +
           " )";
  bool isUnsigned =
      element.isIndex() || element.isUnsignedInteger() || element.isInteger(1);
  return isa<FloatType>(element) ? "%g" : isUnsigned ? "%u" : "%d";
}

LogicalResult restatePrint(Operation *op) {
  auto print = dyn_cast<vector::PrintOp>(op);
  if (!print)
    return fitToFormat(cast<gpu::PrintfOp>(op));
  ImplicitLocOpBuilder b(op->getLoc(), op);
  std::string format;
  SmallVector<Value> values;
  if (Value source = print.getSource()) {
    Type element = getElementTypeOrSelf(source);
    if (!element.isIntOrIndexOrFloat())
      return op->emitOpError("needs integers or floats");
    auto vector = dyn_cast<VectorType>(source.getType());
    format = formatFor(element, !vector            ? ArrayRef<int64_t>()
                                : vector.getRank() ? vector.getShape()
                                                   : ArrayRef<int64_t>{1});
    values = {source};
    if (vector)
      values = vector::ToElementsOp::create(b, source).getResults();
  }
  for (char c :
       print.getStringLiteral() ? print.getStringLiteral()->strref() : "")
    format.append(c == '%' ? 2 : 1, c);
  using Mark = vector::PrintPunctuation;
  // A string brings its own end of line.
  Mark mark =
      print.getStringLiteral() ? Mark::NoPunctuation : print.getPunctuation();
  format += mark == Mark::NewLine ? "\n"
            : mark == Mark::Comma ? ", "
            : mark == Mark::Open  ? "( "
            : mark == Mark::Close ? " )"
                                  : "";
  auto restated = gpu::PrintfOp::create(b, format, values);
  op->erase();
  return fitToFormat(restated);
}

} // namespace mlir::spirv_ext
