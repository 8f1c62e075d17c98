#include "Target/Description.h"

#include "llvm/Support/Base64.h"

namespace mlir::spirv_ext {

unsigned storageBits(Type element) {
  unsigned width = bitWidth(element);
  if (width == 1 ||
      (width == 6 && isa<FloatType>(getElementTypeOrSelf(element))))
    return 8;
  return width >= 4 && llvm::isPowerOf2_32(width) ? width : 0;
}

json::Object describeType(Type element) {
  std::string name;
  llvm::raw_string_ostream(name) << getElementTypeOrSelf(element);
  return json::Object{{"type", name}};
}

FailureOr<json::Object> describeSignature(FunctionOpInterface function,
                                          StringRef kind) {
  json::Array arguments, parameters, sizes;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    Type element = getElementTypeOrSelf(type);
    if (storageBits(element) == 0)
      return emitError(function.getArgument(index).getLoc())
             << "an argument cannot hold " << element;
    json::Object argument = describeType(element);
    if (auto array = dyn_cast<ShapedType>(type)) {
      json::Array shape;
      for (auto [dim, size] : llvm::enumerate(array.getShape())) {
        shape.push_back(array.isDynamicDim(dim) ? json::Value(nullptr) : size);
        if (array.isDynamicDim(dim))
          sizes.push_back(json::Array{"dim", index, dim});
      }
      if (auto vector = dyn_cast<VectorType>(element))
        for (int64_t size : vector.getShape())
          shape.push_back(size);
      argument["shape"] = std::move(shape);
    } else {
      for (unsigned word = 0; word * 32 < bitWidth(type); ++word)
        parameters.push_back(json::Array{"bits", index, word});
    }
    arguments.push_back(std::move(argument));
  }
  parameters.insert(parameters.end(), sizes.begin(), sizes.end());

  json::Object signature{{"name", function.getName().str()},
                         {"kind", kind},
                         {"arguments", std::move(arguments)},
                         {"parameters", std::move(parameters)}};
  for (StringRef list :
       {"results", "temporaries", "constants", "checks", "dispatches"})
    signature[list] = json::Array();
  return signature;
}

json::Value describeConstant(DenseElementsAttr data) {
  size_t width = storageBits(data.getElementType()), position = 0;
  std::string bytes(llvm::divideCeil(width * data.size(), 8), 0);
  auto append = [&](const APInt &element) {
    uint64_t code = element.getZExtValue();
    for (size_t bit = 0; bit < width; bit += 8)
      bytes[(position + bit) / 8] |= code >> bit << position % 8;
    position += width;
  };
  if (isa<FloatType>(data.getElementType()))
    for (const APFloat &element : data.getValues<APFloat>())
      append(element.bitcastToAPInt());
  else
    llvm::for_each(data.getValues<APInt>(), append);
  return llvm::encodeBase64(bytes);
}

std::string toText(const json::Value &value) {
  return llvm::formatv("{0}", value);
}

json::Value fromText(Attribute text) {
  return llvm::cantFail(json::parse(cast<StringAttr>(text).getValue()));
}

} // namespace mlir::spirv_ext
