#include "Input/Import/GpuOps.h"
#include "Target/Layout.h"
#include "Target/Spaces.h"

namespace mlir::spirv_ext {

/// The bytes that the views of a kernel's dynamic memory reach.
static std::optional<int64_t> bytesViewed(Value memory) {
  int64_t bytes = 0;
  for (Operation *user : memory.getUsers()) {
    auto view = dyn_cast<memref::ViewOp>(user);
    std::optional<int64_t> shift =
        view ? getConstantIntValue(view.getByteShift()) : std::nullopt;
    if (!shift || !view.getType().hasStaticShape())
      return std::nullopt;
    Type element = view.getType().getElementType();
    auto vector = dyn_cast<VectorType>(element);
    int64_t bits = view.getType().getNumElements() *
                   (vector ? vector.getNumElements() : 1) *
                   storageBits(getElementTypeOrSelf(element));
    bytes = std::max<int64_t>(bytes, *shift + llvm::divideCeil(bits, 8));
  }
  return bytes;
}

/// `scope` is a kernel or a launch.
static LogicalResult allocateIn(Operation *scope) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(scope->getLoc(),
                                              &scope->getRegion(0).front());
  llvm::MapVector<Attribute, SmallVector<Operation *>> byName;
  scope->walk([&](Operation *op) {
    if (isa<memref::GetGlobalOp, gpu::DynamicSharedMemoryOp>(op))
      byName[op->getAttr("name")].push_back(op);
  });
  for (auto &[name, ops] : byName) {
    auto type = cast<MemRefType>(ops.front()->getResultTypes()[0]),
         whole = type;
    if (!name) {
      auto launch = dyn_cast<gpu::LaunchOp>(scope);
      Value stated = launch ? launch.getDynamicSharedMemorySize() : Value();
      int64_t bytes = 0;
      for (Operation *op : ops) {
        std::optional<int64_t> own =
            stated ? getConstantIntValue(stated) : std::nullopt;
        if (own = own ? own : bytesViewed(op->getResult(0)); !own || *own < 0)
          return op->emitOpError(
              "needs a launch that gives it a constant size, or "
              "views whose sizes and shifts are constant");
        bytes = std::max(bytes, *own);
      }
      whole = cast<MemRefType>(type.clone(bytes));
    }
    b.setLoc(ops.front()->getLoc());
    Value memory = castMemRef(b, memref::AllocOp::create(b, whole), type);
    for (Operation *op : ops)
      op->replaceAllUsesWith(ValueRange(memory));
  }
  for (ArrayRef<Operation *> ops : llvm::make_second_range(byName))
    llvm::for_each(ops, std::mem_fn(&Operation::erase));
  return success();
}

static LogicalResult allocateArguments(gpu::GPUFuncOp kernel) {
  BitVector local(kernel.getNumArguments());
  for (unsigned number : llvm::seq(kernel.getNumArguments())) {
    BlockArgument argument = kernel.front().getArgument(number);
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type || spaceOf(type) == Space::Storage)
      continue;
    if (spaceOf(type) == Space::Private || !type.hasStaticShape() ||
        type.getLayout().getAffineMap().getNumSymbols() != 0)
      return emitError(
          argument.getLoc(),
          "a kernel's argument cannot be in private memory, nor in "
          "workgroup memory unless its shape and layout are static");
    auto b =
        ImplicitLocOpBuilder::atBlockBegin(argument.getLoc(), &kernel.front());
    argument.replaceAllUsesWith(memref::AllocOp::create(b, type));
    local.set(number);
  }
  if (local.none())
    return success();
  // Attributions follow the arguments, and are no part of the type.
  kernel.setFunctionType(
      kernel.getFunctionType().getWithoutArgsAndResults(local, {}));
  kernel.removeArgAttrsAttr();
  local.resize(kernel.front().getNumArguments());
  kernel.front().eraseArguments(local);
  return success();
}

LogicalResult allocateWorkgroupMemory(FunctionOpInterface function) {
  if (auto kernel = dyn_cast<gpu::GPUFuncOp>(*function))
    return failure(failed(allocateArguments(kernel)) ||
                   failed(allocateIn(kernel)));
  WalkResult walk = function->walk(
      [](gpu::LaunchOp launch) { return WalkResult(allocateIn(launch)); });
  if (!walk.wasInterrupted())
    walk = function->walk([](memref::GetGlobalOp op) -> WalkResult {
      return op.emitOpError(
          "is in workgroup memory, so it must be inside a kernel");
    });
  return failure(walk.wasInterrupted());
}

} // namespace mlir::spirv_ext
