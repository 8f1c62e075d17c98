#include "Input/Normalize/Retype.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::spirv_ext {

Type mapScalars(Type type, function_ref<Type(Type)> change) {
  if (auto shaped = dyn_cast<ShapedType>(type))
    return shaped.clone(mapScalars(shaped.getElementType(), change));
  if (auto pair = dyn_cast<ComplexType>(type))
    return ComplexType::get(change(pair.getElementType()));
  if (auto function = dyn_cast<FunctionType>(type)) {
    auto map = [&](TypeRange types) {
      return llvm::map_to_vector(
          types, [&](Type each) { return mapScalars(each, change); });
    };
    return FunctionType::get(type.getContext(), map(function.getInputs()),
                             map(function.getResults()));
  }
  return change(type);
}

void retypeValues(FunctionOpInterface function,
                  function_ref<Type(Type)> change) {
  auto retype = [&](Value value) {
    value.setType(mapScalars(value.getType(), change));
  };
  function->walk([&](Operation *op) {
    llvm::for_each(op->getResults(), retype);
    for (Region &region : op->getRegions())
      for (Block &block : region)
        llvm::for_each(block.getArguments(), retype);
  });
  function.setType(mapScalars(function.getFunctionType(), change));
}

ElementsAttr withSignsOf(ShapedType type, ElementsAttr data) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(data))
    data = DenseResourceElementsAttr::get(type, resource.getRawHandle());
  else if (auto dense = dyn_cast<DenseIntElementsAttr>(data))
    data = dense.bitcast(type.getElementType());
  return data;
}

} // namespace mlir::spirv_ext
