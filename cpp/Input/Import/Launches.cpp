#include "Emit/Blocks.h"
#include "Input/Import/GpuOps.h"
#include "Target/Layout.h"
#include "Target/Spaces.h"

namespace mlir::spirv_ext {

static bool isToken(Value value) {
  return isa<gpu::AsyncTokenType>(value.getType());
}

void simplifyHostOps(FunctionOpInterface function) {
  SmallVector<Operation *> needless;
  function->walk([&](Operation *op) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    if (auto alloc = dyn_cast<gpu::AllocOp>(op)) {
      alloc.getMemref().replaceAllUsesWith(
          memref::AllocOp::create(b, alloc.getType(), alloc.getDynamicSizes(),
                                  alloc.getSymbolOperands()));
    } else if (auto copy = dyn_cast<gpu::MemcpyOp>(op)) {
      memref::CopyOp::create(b, copy.getSrc(), copy.getDst());
    } else if (auto fill = dyn_cast<gpu::MemsetOp>(op)) {
      linalg::FillOp::create(b, fill.getValue(), fill.getDst());
    } else if (auto clone = dyn_cast<bufferization::CloneOp>(op);
               clone && isa<MemRefType>(clone.getType())) {
      auto type = cast<MemRefType>(clone.getType());
      Value fresh = memref::AllocOp::create(
          b, memref::getMixedSizes(b, b.getLoc(), clone.getInput()),
          type.getElementType());
      memref::CopyOp::create(b, clone.getInput(), fresh);
      clone.replaceAllUsesWith(castMemRef(b, fresh, type));
    } else if (isa<bufferization::DeallocOp>(op)) {
      for (Value owns : op->getResults())
        owns.replaceAllUsesWith(
            arith::ConstantOp::create(b, b.getBoolAttr(false)));
    } else if (!isa<gpu::WaitOp, gpu::DeallocOp, gpu::HostRegisterOp,
                    gpu::HostUnregisterOp, gpu::SetDefaultDeviceOp,
                    memref::DeallocOp, memref::PrefetchOp,
                    bufferization::DeallocTensorOp>(op)) {
      if (isa<gpu::LaunchOp, gpu::LaunchFuncOp>(op))
        llvm::TypeSwitch<Operation *>(op)
            .Case<gpu::LaunchOp, gpu::LaunchFuncOp>([](auto launch) {
              launch.getAsyncDependenciesMutable().clear();
            });
      return;
    }
    needless.push_back(op);
  });
  for (Operation *op : llvm::reverse(needless)) {
    // Only a loop or a branch can still hold a token, and is refused for it.
    if (!op->use_empty())
      continue;
    SmallVector<Value> operands(op->getOperands());
    op->erase();
    // Registering needs a cast to a memref without a rank.
    for (Value operand : SetVector<Value>(operands.begin(), operands.end()))
      if (!isToken(operand) && operand.use_empty() &&
          operand.getDefiningOp<memref::CastOp>())
        operand.getDefiningOp()->erase();
  }
}

LogicalResult inlineLaunch(gpu::LaunchFuncOp op, gpu::GPUFuncOp kernel) {
  gpu::KernelDim3 grid = op.getGridSizeOperandValues(),
                  block = op.getBlockSizeOperandValues();
  auto contradicts = [](DenseI32ArrayAttr stated, gpu::KernelDim3 given) {
    return stated &&
           llvm::any_of(llvm::zip(stated.asArrayRef(),
                                  std::array{given.x, given.y, given.z}),
                        [](auto pair) {
                          auto [size, value] = pair;
                          return getConstantIntValue(value).value_or(size) !=
                                 size;
                        });
  };
  DenseI32ArrayAttr known = kernel.getKnownBlockSizeAttr();
  if (!known)
    known = spirv::lookupLocalWorkGroupSize(kernel);
  if (contradicts(known, block) ||
      contradicts(kernel.getKnownGridSizeAttr(), grid))
    return op.emitOpError("has other sizes than its kernel states");
  if (op.hasClusterSize() || !op->use_empty())
    return op.emitOpError(
        "can have no clusters, and give its token to no loop or branch");

  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> sizes = {grid.x,  grid.y,  grid.z,
                              block.x, block.y, block.z};
  for (auto [number, size] : llvm::enumerate(sizes)) {
    std::optional<int64_t> constant = getConstantIntValue(size);
    if (!constant && number >= 3 && known && known.size() == 3) {
      constant = known[number - 3];
      Value stated = arith::ConstantOp::create(
          b, b.getIntegerAttr(size.getType(), *constant));
      cf::AssertOp::create(
          b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, size, stated),
          "a launch must have the workgroup size that its kernel states");
    }
    if (constant)
      size = arith::ConstantIndexOp::create(b, *constant);
    else if (!size.getType().isIndex())
      size = arith::IndexCastOp::create(b, b.getIndexType(), size);
  }
  auto launch = gpu::LaunchOp::create(
      b, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5],
      op.getDynamicSharedMemorySize(), Type(), ValueRange(),
      ValueRange(kernel.getWorkgroupAttributions()).getTypes(),
      ValueRange(kernel.getPrivateAttributions()).getTypes());
  SmallVector<Value> arguments(op.getKernelOperands());
  llvm::append_range(arguments, launch.getBody().getArguments().drop_front(
                                    gpu::LaunchOp::kNumConfigRegionAttributes));
  b.setInsertionPointToStart(&launch.getBody().front());
  cloneBlock(b, kernel.front(), arguments);
  gpu::TerminatorOp::create(b);
  op.erase();
  return success();
}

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
