#include "Input/Precision/CheckTypes.h"

#include "Numerics/Formats/Format.h"
#include "Shapes/Traits.h"
#include "Support/Limits.h"
#include "Support/Passes.h"
#include "Target/Layout.h"
#include "Target/Target.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_CHECKTYPES
#include "Support/Passes.h.inc"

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

/// Reports the first value in `function` whose type has a problem.
static LogicalResult checkValues(Operation *function,
                                 function_ref<std::string(Type)> problemWith) {
  DenseSet<Type> accepted;
  auto isRefused = [&](Value value) {
    if (!accepted.insert(value.getType()).second)
      return false;
    std::string problem = problemWith(value.getType());
    if (!problem.empty())
      emitError(value.getLoc())
          << "cannot compile the type " << value.getType() << ": " << problem;
    return !problem.empty();
  };
  WalkResult walk =
      function->walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        for (Region &region : op->getRegions())
          for (Block &block : region)
            if (llvm::any_of(block.getArguments(), isRefused))
              return failure();
        return failure(llvm::any_of(op->getResults(), isRefused));
      });
  return failure(walk.wasInterrupted());
}

static std::string problemWithShape(Type type) {
  auto shaped = dyn_cast<ShapedType>(type);
  if (!shaped)
    return "";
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
  Type element = shaped.getElementType();
  if (auto tensor = dyn_cast<RankedTensorType>(type);
      tensor && (tensor.getEncoding() ||
                 !isa<IntegerType, IndexType, FloatType, ComplexType>(element)))
    return "a tensor must be dense, and hold integers, floats or complex "
           "numbers";
  return problemWithShape(element);
}

LogicalResult checkShapes(Operation *function) {
  return checkValues(function, problemWithShape);
}

static std::string problemWithElement(Type type, const Target &target,
                                      bool emulateFloats) {
  while (auto shaped = dyn_cast<ShapedType>(type))
    type = shaped.getElementType();
  if (auto matrix = dyn_cast<gpu::MMAMatrixType>(type))
    type = matrix.getElementType();
  if (auto pair = dyn_cast<ComplexType>(type)) {
    type = pair.getElementType();
    if (!isa<FloatType>(type) || bitWidth(type) < 16)
      return "the parts of a complex number must be floats of 16 bits or more";
  }
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth() == 0 || integer.getWidth() > 64
               ? "integers must have 1 to 64 bits"
               : "";
  if (type.isF64() && !target.allows(Cap::Float64))
    return "the target lacks the Float64 capability; the option demote_f64 "
           "computes a function's inner f64 values in f32";
  if (type.isF64() && !target.allows(Cap::Int64))
    return "its bits need the Int64 capability, which the target lacks";
  if (!emulateFloats && Format::ofSmall(type) &&
      !(type.isF16() && target.allows(Cap::Float16)))
    return "the target lacks it, and emulate-unsupported-float-types is off";
  if (type.isIndex() || Format::of(type))
    return "";
  return "it is not a supported integer, float, vector, tensor or memref";
}

static LogicalResult checkStorable(Type type, Location loc) {
  if (storageBits(getElementTypeOrSelf(type)) != 0)
    return success();
  return emitError(loc) << "memory cannot hold " << getElementTypeOrSelf(type)
                        << "; use a width that is a power of two";
}

static LogicalResult checkResource(Operation *op,
                                   DenseResourceElementsAttr resource) {
  if (!isa<TensorType>(resource.getType()) ||
      !op->getParentOfType<func::FuncOp>())
    return op->emitOpError(
        "must be dense<...>, or a dense_resource<...> with its "
        "blob and whole bytes for each element");
  if (resource.getRawHandle().getKey().starts_with("__elided__"))
    return op->emitOpError("has lost its elements; print the module without "
                           "eliding large constants");
  if (resource.getElementType().isIndex())
    return op->emitOpError("is a dense_resource of 'index', which has no fixed "
                           "width; use i32 or i64");
  // Without a blob, it is a weight that comes later.
  AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  int64_t bytes = blobBytes(resource.getType());
  if (blob && int64_t(blob->getData().size()) != bytes)
    return op->emitOpError()
           << "needs a blob of " << bytes << " bytes, but has one of "
           << blob->getData().size();
  return checkStorable(resource.getType(), op->getLoc());
}

static LogicalResult checkConstant(arith::ConstantOp op) {
  Attribute value = op.getValue();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    return checkResource(op, resource);
  if (isa<ElementsAttr>(value) && !isa<DenseElementsAttr>(value))
    return op.emitOpError("must be dense<...> or dense_resource<...>");
  // A tensor function's scalar may be a size, which the host computes exactly.
  bool mayBeSize =
      op.getType().isIndex() && op->getParentOfType<func::FuncOp>();
  if (!mayBeSize && isWideIndex(op))
    return op.emitOpError("does not fit the 32 bits of 'index'; use i64");
  return success();
}

static LogicalResult checkIndexingMaps(linalg::LinalgOp op) {
  std::optional<int64_t> wide;
  for (AffineMap map : op.getIndexingMapsArray())
    map.walkExprs([&](AffineExpr expr) {
      if (auto number = dyn_cast<AffineConstantExpr>(expr);
          number && !llvm::isInt<32>(number.getValue()))
        wide = number.getValue();
    });
  if (!wide)
    return success();
  return op.emitOpError() << "is indexed with " << *wide
                          << ", which does not fit the 32 bits of 'index'";
}

static LogicalResult checkOp(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return checkIndexingMaps(structured);
  if (isa<UnrealizedConversionCastOp>(op))
    return op->emitOpError(
        "is not supported, unless it changes only the sign of integers");
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return checkConstant(constant);
  if (auto function = dyn_cast<func::FuncOp>(op))
    for (BlockArgument argument : function.getArguments())
      if (isa<TensorType>(argument.getType()) &&
          failed(checkStorable(argument.getType(), argument.getLoc())))
        return failure();
  if (isa<func::ReturnOp>(op))
    for (Type type : op->getOperandTypes())
      if (failed(checkStorable(type, op->getLoc())))
        return failure();
  return success();
}

namespace {
struct CheckTypesPass final : impl::CheckTypesBase<CheckTypesPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Target target = Target::of(module);
    auto problemWith = [&](Type type) {
      std::string problem = problemWithShape(type);
      return problem.empty() ? problemWithElement(type, target,
                                                  emulateUnsupportedFloatTypes)
                             : problem;
    };
    if (failed(checkValues(module, problemWith)) ||
        module.walk([](Operation *op) -> WalkResult { return checkOp(op); })
            .wasInterrupted())
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
