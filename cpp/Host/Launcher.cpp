// A kernel takes whole arrays, each once. The views of them, and whatever else
// is cheap, it computes again. So two views of one array stay one memory.

#include "Host/Launcher.h"

#include "Dialect/Program.h"
#include "Host/FlatAllocations.h"
#include "Host/LowerAffine.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

static bool isWritten(Value memref) {
  return llvm::any_of(memref.getUsers(), [&](Operation *user) {
    if (isViewOp(user))
      return isWritten(user->getResult(0));
    // Control flow that hands it on has no effects to ask about.
    bool isKnown = isa<MemoryEffectOpInterface>(user) &&
                   !user->hasTrait<OpTrait::IsTerminator>() &&
                   llvm::none_of(user->getResults(), isMemRef);
    return !isKnown || hasEffect<MemoryEffects::Write>(user, memref);
  });
}

namespace {
class Capture {
public:
  Capture(TensorBuilder &host, gpu::GPUFuncOp kernel,
          function_ref<bool(Value)> isOwn)
      : host(host), kernel(kernel), body(kernel.front()), isOwn(isOwn),
        b(ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &body)) {}

  /// Returns what the host has for each argument; the first `written` change.
  Values run(size_t &written) {
    // The host provides constants too.
    SmallVector<DataOp> constants;
    kernel.walk([&](DataOp data) { constants.push_back(data); });
    for (DataOp data : constants)
      data->moveBefore(host.getInsertionBlock(), host.getInsertionPoint());
    b.setInsertionPointToStart(&body);
    SmallVector<OpOperand *> uses = outerOperands(kernel);
    for (OpOperand *use : uses)
      bring(use->get());
    for (OpOperand *use : uses)
      use->set(mapping.lookup(use->get()));

    auto order = llvm::to_vector(llvm::seq<unsigned>(given.size()));
    written =
        std::stable_partition(order.begin(), order.end(),
                              [&](unsigned number) {
                                return isMemRef(given[number]) &&
                                       isWritten(body.getArgument(number));
                              }) -
        order.begin();
    Values ordered;
    for (unsigned number : order) {
      BlockArgument old = body.getArgument(number);
      old.replaceAllUsesWith(body.addArgument(old.getType(), old.getLoc()));
      ordered.push_back(given[number]);
    }
    body.eraseArguments(0, given.size());
    kernel.setFunctionType(b.getFunctionType(body.getArgumentTypes(), {}));
    return ordered;
  }

private:
  /// The host computes an index exactly, but a bound must stay in sight.
  bool isRepeated(Value value) const {
    Operation *op = value.getDefiningOp();
    if (!op || isMemRef(value))
      return isViewOp(op) || (isAllocation(op) && isOwn(value));
    if (value.getType().isIndex() &&
        !isa<arith::ConstantOp, affine::AffineMinOp>(op))
      return false;
    return op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
           llvm::none_of(op->getOperandTypes(),
                         llvm::IsaPred<TensorType, BaseMemRefType>);
  }

  /// With a stack, since the host may have a long chain of scalar ops.
  void bring(Value wanted) {
    for (Values pending = {wanted}; !pending.empty();) {
      Value value = pending.back();
      size_t depth = pending.size();
      bool isNew = !mapping.contains(value);
      if (isNew && isRepeated(value))
        llvm::copy_if(
            value.getDefiningOp()->getOperands(), std::back_inserter(pending),
            [&](Value operand) { return !mapping.contains(operand); });
      if (pending.size() > depth)
        continue;
      pending.pop_back();
      if (isNew && isRepeated(value))
        b.clone(*value.getDefiningOp(), mapping);
      else if (isNew)
        mapping.map(value, receive(value));
    }
  }

  Value receive(Value value) {
    auto argument = [&](Value fromHost, Type type) {
      given.push_back(fromHost);
      return body.addArgument(type, value.getLoc());
    };
    if (auto type = dyn_cast<MemRefType>(value.getType()))
      return castMemRef(b, argument(value, inSpace(type, nullptr)), type);
    if (value.getType().isIndex() || isFunctionArgument(value) ||
        !isStorableScalar(value))
      return argument(value, value.getType());
    // Any other scalar may be known only to the device.
    Value held = tensor::FromElementsOp::create(
        host, RankedTensorType::get({}, value.getType()), value);
    return memref::LoadOp::create(
        b, argument(held, MemRefType::get({}, value.getType())), ValueRange());
  }

  TensorBuilder &host;
  gpu::GPUFuncOp kernel;
  Block &body;
  function_ref<bool(Value)> isOwn;
  ImplicitLocOpBuilder b;
  IRMapping mapping;
  Values given;
};
} // namespace

gpu::GPUFuncOp Launcher::begin(Location loc) {
  ImplicitLocOpBuilder b(loc, host.getContext());
  auto kernel = gpu::GPUFuncOp::create(b, (host.getName() + "_launch").str(),
                                       b.getFunctionType({}, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel->setAttr(kLaunchedNote, b.getUnitAttr());
  kernels.insert(kernel);
  b.setInsertionPointToStart(&kernel.front());
  gpu::ReturnOp::create(b);
  return kernel;
}

gpu::GPUFuncOp Launcher::share(gpu::GPUFuncOp kernel) {
  for (gpu::GPUFuncOp other : made)
    if (other.getKnownBlockSizeAttr() == kernel.getKnownBlockSizeAttr() &&
        OperationEquivalence::isRegionEquivalentTo(
            &other.getBody(), &kernel.getBody(),
            OperationEquivalence::IgnoreLocations)) {
      kernels.erase(kernel);
      return other;
    }
  return made.emplace_back(kernel);
}

LogicalResult Launcher::finish(TensorBuilder &b, gpu::GPUFuncOp kernel,
                               ArrayRef<Int> grid, ArrayRef<int32_t> threads,
                               function_ref<bool(Value)> isOwn) {
  kernel.setKnownBlockSizeAttr(b.getDenseI32ArrayAttr(threads));
  size_t written;
  Values given = Capture(b, kernel, isOwn).run(written), operands;
  if (failed(flattenAllocations(kernel)) || failed(lowerAffine(kernel)))
    return failure();
  for (Value value : given) {
    Type type = value.getType();
    if (isa<VectorType>(isMemRef(value) ? getElementTypeOrSelf(type) : type) ||
        (!isa<ShapedType>(type) && !isStorableScalar(value)))
      return emitError(value.getLoc())
             << "the host cannot hand a kernel " << type;
    operands.push_back(isMemRef(value) ? bufferization::ToTensorOp::create(
                                             b, tensorTypeOf(value), value)
                                       : value);
  }
  ValueRange dests = ValueRange(operands).take_front(written);
  auto name = SymbolRefAttr::get(SymbolTable::getSymbolName(kernels.getOp()),
                                 FlatSymbolRefAttr::get(share(kernel)));
  auto run =
      RunOp::create(b, dests.getTypes(), name, dests,
                    ValueRange(operands).drop_front(written), b.valuesOf(grid));
  for (auto [result, memref] : llvm::zip(run.getResults(), given))
    bufferization::MaterializeInDestinationOp::create(b, Type(), result, memref,
                                                      /*restrict=*/false,
                                                      /*writable=*/true);
  return success();
}

} // namespace mlir::spirv_ext
