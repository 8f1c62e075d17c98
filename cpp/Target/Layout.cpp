#include "Target/Layout.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::spirv_ext {

unsigned storageBits(Type element) {
  unsigned width = bitWidth(element);
  if (width == 1 ||
      (width == 6 && isa<FloatType>(getElementTypeOrSelf(element))))
    return 8;
  return llvm::isPowerOf2_32(width) ? width : 0;
}

int64_t blobBytes(ShapedType type) {
  return type.getNumElements() * llvm::divideCeil(bitWidth(type), 8);
}

std::string bytesOf(ElementsAttr data) {
  Type element = data.getElementType();
  size_t width = storageBits(element), position = 0;
  auto resource = dyn_cast<DenseResourceElementsAttr>(data);
  ArrayRef<char> raw = resource ? resource.getData()
                                : cast<DenseElementsAttr>(data).getRawData();
  if (bitWidth(element) % 8 == 0 && !element.isIndex() &&
      int64_t(raw.size()) == blobBytes(data.getShapedType()))
    return {raw.begin(), raw.end()};

  std::string bytes(llvm::divideCeil(width * data.size(), 8), 0);
  auto append = [&](uint64_t code) {
    code &= llvm::maskTrailingOnes<uint64_t>(bitWidth(element));
    for (size_t bit = 0; bit < width; bit += 8)
      bytes[(position + bit) / 8] |= code >> bit << position % 8;
    position += width;
  };
  if (resource)
    for (char code : raw)
      append(element.isInteger(1) ? code != 0 : code);
  else if (isa<FloatType>(element))
    for (const APFloat &number : data.getValues<APFloat>())
      append(number.bitcastToAPInt().getZExtValue());
  else if (element.isIntOrIndex())
    for (const APInt &number : data.getValues<APInt>())
      append(number.getZExtValue());
  else // Complex numbers that are all alike.
    for (size_t at = 0; at < bytes.size(); at += raw.size())
      llvm::copy(raw, bytes.begin() + at);
  return bytes;
}

} // namespace mlir::spirv_ext
