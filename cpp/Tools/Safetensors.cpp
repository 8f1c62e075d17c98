#include "Tools/Safetensors.h"

#include "Dialect/Dialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/Endian.h"

namespace mlir::spirv_ext {

/// The format's name for a type. Those that it lacks all take a byte.
static std::string codeOf(Type type) {
  if (auto complex = dyn_cast<ComplexType>(type))
    return complex.getElementType().isF32() ? "C64"
                                            : codeOf(complex.getElementType());
  unsigned bits = type.isIndex() ? 32 : type.getIntOrFloatBitWidth();
  if (type.isIntOrIndex())
    return bits == 1 ? "BOOL" : bits < 8 ? "U8" : "I" + std::to_string(bits);
  return TypeSwitch<Type, std::string>(type)
      .Case([](BFloat16Type) { return "BF16"; })
      .Case([](Float8E5M2Type) { return "F8_E5M2"; })
      .Case([](Float8E4M3FNType) { return "F8_E4M3"; })
      .Case([](Float8E5M2FNUZType) { return "F8_E5M2FNUZ"; })
      .Case([](Float8E4M3FNUZType) { return "F8_E4M3FNUZ"; })
      .Case([](Float8E8M0FNUType) { return "F8_E8M0"; })
      .Default(
          [&](Type) { return bits <= 8 ? "U8" : "F" + std::to_string(bits); });
}

FailureOr<SmallVector<StringRef>> encodeWeights(ModuleOp module,
                                                std::string &header) {
  auto listed = module->getAttrOfType<ArrayAttr>(kWeightsAttr);
  if (!listed)
    return SmallVector<StringRef>();
  auto weights =
      llvm::to_vector(listed.getAsRange<DenseResourceElementsAttr>());
  // The widest first, so that each is aligned with no gaps, which the format
  // forbids.
  auto itemBytes = [](DenseResourceElementsAttr weight) {
    return weight.getData().size() / std::max<int64_t>(weight.size(), 1);
  };
  llvm::stable_sort(
      weights, [&](auto a, auto b) { return itemBytes(a) > itemBytes(b); });

  SmallVector<StringRef> pieces(1);
  llvm::json::Object entries;
  int64_t end = 0;
  for (DenseResourceElementsAttr weight : weights) {
    StringRef name = weight.getRawHandle().getKey();
    if (name == "__metadata__")
      return module.emitError("a weight may not be named '__metadata__'");
    std::string code = codeOf(weight.getElementType());
    llvm::json::Array shape(weight.getType().getShape());
    if (code != "C64" && isa<ComplexType>(weight.getElementType()))
      shape.push_back(2);
    pieces.emplace_back(weight.getData().data(), weight.getData().size());
    int64_t start = std::exchange(end, end + pieces.back().size());
    entries[name] = llvm::json::Object{{"dtype", code},
                                       {"shape", std::move(shape)},
                                       {"data_offsets", {start, end}}};
  }
  header.assign(8, 0);
  llvm::raw_string_ostream(header) << llvm::json::Value(std::move(entries));
  header.resize(llvm::alignTo(header.size(), 8), ' ');
  llvm::support::endian::write64le(header.data(), header.size() - 8);
  pieces.front() = header;
  return pieces;
}

} // namespace mlir::spirv_ext
