#include "Input/CheckKernel.h"

#include "Numerics/Formats/Format.h"
#include "Support/Limits.h"

namespace mlir::spirv_ext {

using Cap = spirv::Capability;

LogicalResult checkNesting(Operation *root) {
  SmallVector<std::pair<Operation *, int>> pending = {{root, 0}};
  while (!pending.empty()) {
    auto [op, depth] = pending.pop_back_val();
    if (depth > kMaxNesting)
      return emitError(op->getLoc())
             << "regions are nested more than " << kMaxNesting << " deep";
    for (Region &region : op->getRegions())
      for (Operation &nested : region.getOps())
        if (nested.getNumRegions() != 0)
          pending.push_back({&nested, depth + 1});
  }
  return success();
}

/// Whether the static sizes multiply to more than `limit`.
static bool exceeds(ShapedType type, int64_t limit) {
  double count = 1;
  for (int64_t size : type.getShape())
    count *= std::max<int64_t>(size, 1);
  return count > limit;
}

/// Why we cannot compile `type`; empty if we can.
static std::string problemWith(Type type, const Target &target,
                               bool emulateFloats) {
  if (auto shaped = dyn_cast<ShapedType>(type)) {
    auto vector = dyn_cast<VectorType>(type);
    if (!shaped.hasRank())
      return "it has no rank";
    if (vector && vector.isScalable())
      return "it is scalable";
    if (vector && exceeds(vector, kMaxVectorLength))
      return "a vector holds at most " + std::to_string(kMaxVectorLength) +
             " elements";
    if (exceeds(shaped, kMaxElements))
      return "an array holds fewer than 2^31 elements";
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && (tensor.getEncoding() ||
                   !tensor.getElementType().isIntOrIndexOrFloat()))
      return "a tensor must be dense, and hold integers or floats";
    return problemWith(shaped.getElementType(), target, emulateFloats);
  }
  if (auto integer = dyn_cast<IntegerType>(type)) {
    if (!integer.isSignless() || integer.getWidth() == 0 ||
        integer.getWidth() > 64)
      return "integers must be signless, of 1 to 64 bits";
    if (integer.getWidth() > 32 && !target.allows(Cap::Int64))
      return "the target lacks the Int64 capability";
    return "";
  }
  if (type.isF64() && !target.allows(Cap::Float64))
    return "the target lacks the Float64 capability";
  if (type.isF64() && !target.allows(Cap::Int64))
    return "its bits need the Int64 capability, which the target lacks";
  if (!emulateFloats && Format::ofSmall(type) &&
      !(type.isF16() && target.allows(Cap::Float16)))
    return "the target lacks it, and emulate-unsupported-float-types is off";
  if (type.isIndex() || Format::of(type))
    return "";
  return "it is not a supported integer, float, vector, tensor or memref";
}

static LogicalResult checkConstant(Operation *op) {
  Attribute value;
  if (op->getNumResults() != 1 || !matchPattern(op, m_Constant(&value)))
    return success();
  auto fits = [](const APInt &n) { return n.isSignedIntN(32) || n.isIntN(32); };
  auto scalar = dyn_cast<IntegerAttr>(value);
  auto dense = dyn_cast<DenseIntElementsAttr>(value);
  bool allFit = scalar   ? fits(scalar.getValue())
                : !dense ? true
                : dense.isSplat()
                    ? fits(dense.getSplatValue<APInt>())
                    : llvm::all_of(dense.getValues<APInt>(), fits);
  if (getElementTypeOrSelf(op->getResult(0)).isIndex() && !allFit)
    return op->emitOpError("does not fit the 32 bits of 'index'; use i64");
  if (isa<ElementsAttr>(value) && !isa<DenseElementsAttr>(value))
    return op->emitOpError(
        "must be dense<...>, or a dense_resource<...> with its blob and "
        "whole bytes for each element");
  return success();
}

LogicalResult checkKernel(FunctionOpInterface function, const Target &target,
                          bool emulateFloats) {
  DenseSet<Type> accepted;
  auto check = [&](Type type, Location loc) -> LogicalResult {
    if (!accepted.insert(type).second)
      return success();
    std::string problem = problemWith(type, target, emulateFloats);
    if (problem.empty())
      return success();
    return emitError(loc) << "cannot compile the type " << type << ": "
                          << problem;
  };
  WalkResult walk =
      function->walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        for (Type type : op->getResultTypes())
          if (failed(check(type, op->getLoc())))
            return failure();
        for (Region &region : op->getRegions())
          for (Block &block : region)
            for (BlockArgument argument : block.getArguments())
              if (failed(check(argument.getType(), argument.getLoc())))
                return failure();
        if (isa<UnrealizedConversionCastOp>(op))
          return op->emitOpError("is not supported in a kernel");
        return checkConstant(op);
      });
  return failure(walk.wasInterrupted());
}

} // namespace mlir::spirv_ext
