// Gives each kernel the calling convention, and the module its description.

#include "Kernels/Threads.h"
#include "Kernels/Views.h"
#include "Support/Limits.h"
#include "Support/Passes.h"
#include "Target/Description.h"
#include "Target/Words.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_LOWERKERNELS
#include "Support/Passes.h.inc"

using Space = Buffer::Space;

static FailureOr<WorkgroupSize> workgroupSizeOf(gpu::GPUFuncOp kernel) {
  DenseI32ArrayAttr known = kernel.getKnownBlockSizeAttr();
  DenseI32ArrayAttr stated = spirv::lookupLocalWorkGroupSize(kernel);
  if (known && stated && known != stated)
    return kernel.emitOpError("has two different workgroup sizes");
  ArrayRef<int32_t> size = known    ? known.asArrayRef()
                           : stated ? stated.asArrayRef()
                                    : ArrayRef<int32_t>();
  if (size.size() != 3 ||
      llvm::any_of(size, [](int32_t n) { return n < 1 || n > 1 << 16; }))
    return kernel.emitOpError(
        "needs a workgroup size of three numbers from 1 to 65536, such as "
        "'known_block_size = array<i32: 64, 1, 1>'");
  return WorkgroupSize{size[0], size[1], size[2]};
}

/// The data behind `op`, if it stands for a constant buffer.
static DenseElementsAttr constantData(Operation *op) {
  DenseElementsAttr data;
  if (isa<UnrealizedConversionCastOp>(op) && op->getNumOperands() == 1 &&
      op->getNumResults() == 1 && isa<MemRefType>(op->getResult(0).getType()))
    matchPattern(op->getOperand(0), m_Constant(&data));
  return data;
}

static bool isInWorkgroupMemory(Value memref) {
  Attribute space = cast<MemRefType>(memref.getType()).getMemorySpace();
  auto number = dyn_cast_if_present<IntegerAttr>(space);
  auto storage = dyn_cast_if_present<spirv::StorageClassAttr>(space);
  return gpu::GPUDialect::isWorkgroupMemoryAddressSpace(space) ||
         (number && number.getValue() == 3) ||
         (storage && storage.getValue() == spirv::StorageClass::Workgroup);
}

namespace {
/// Lowers the dispatches of one `gpu.func` or tensor function.
class KernelLowering {
public:
  KernelLowering(const Target &target, Globals &globals, json::Object signature)
      : target(target), globals(globals), signature(std::move(signature)),
        isTensorFunction(this->signature.getString("kind") == "tensor"),
        parameterCount(this->signature.getArray("parameters")->size()) {}

  FailureOr<json::Object> run(ArrayRef<gpu::GPUFuncOp> dispatches) {
    for (gpu::GPUFuncOp kernel : dispatches) {
      WalkResult walk = kernel.walk([&](Operation *op) -> WalkResult {
        DenseElementsAttr data = constantData(op);
        if (!data || !constants.try_emplace(data, constants.size()).second)
          return success();
        int64_t bits = storageBits(data.getElementType());
        if (bits == 0 || data.size() * bits / 8 > kMaxConstantBytes)
          return emitError(op->getLoc())
                 << "a constant array holds at most "
                 << (kMaxConstantBytes >> 20)
                 << " MiB, of a type that memory can hold";
        signature.getArray("constants")->push_back(describeConstant(data));
        return success();
      });
      if (walk.wasInterrupted())
        return failure();
    }
    for (gpu::GPUFuncOp kernel : dispatches)
      if (failed(lower(kernel)))
        return failure();
    return std::move(signature);
  }

private:
  bool hasParameterBuffer() const {
    return parameterCount > kMaxPushConstantWords;
  }

  LogicalResult lower(gpu::GPUFuncOp kernel) {
    FailureOr<WorkgroupSize> size = workgroupSizeOf(kernel);
    bool hasBarrier =
        kernel.walk([](gpu::BarrierOp) { return WalkResult::interrupt(); })
            .wasInterrupted();
    if (failed(size) || failed(lowerCollectives(kernel, target, *size)))
      return failure();

    json::Object dispatch{{"entry_point", kernel.getName().str()},
                          {"workgroup_size", json::Array(*size)}};
    if (Attribute count = kernel->getAttr(kWorkgroupsAttr))
      dispatch["workgroups"] = fromText(count);
    if (DenseI32ArrayAttr grid = kernel.getKnownGridSizeAttr())
      dispatch["grid"] = json::Array(grid.asArrayRef());

    Block &body = kernel.front();
    unsigned oldArguments = body.getNumArguments();
    {
      ViewLowering views(kernel, target);
      if (failed(bindBuffers(kernel, views)) || failed(views.run()))
        return failure();
      views.memory.declare(globals, /*mayAlias=*/!isTensorFunction,
                           /*isCoherent=*/hasBarrier && !isTensorFunction);
      int64_t sharedBytes = 0;
      for (const Buffer &buffer : views.memory.buffers())
        sharedBytes += buffer.space == Space::Workgroup ? 4 * buffer.words : 0;
      dispatch["workgroup_memory"] = sharedBytes;
      if (!isTensorFunction)
        markWrittenArguments(views.memory);
    }
    if (failed(lowerThreadOps(kernel, target, *size)))
      return failure();
    signature.getArray("dispatches")->push_back(std::move(dispatch));

    body.eraseArguments(0, oldArguments);
    OpBuilder builder(kernel);
    auto lowered = gpu::GPUFuncOp::create(
        builder, kernel.getLoc(), kernel.getName(),
        builder.getFunctionType(body.getArgumentTypes(), {}));
    lowered.getBody().takeBody(kernel.getBody());
    lowered->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                     builder.getUnitAttr());
    lowered->setAttr(spirv::getEntryPointABIAttrName(),
                     spirv::getEntryPointABIAttr(builder.getContext(), *size));
    kernel.erase();
    return success();
  }

  void markWrittenArguments(Memory &memory) {
    auto buffer = memory.buffers().begin() + hasParameterBuffer();
    for (json::Value &argument : *signature.getArray("arguments"))
      if (argument.getAsObject()->get("shape") && (buffer++)->isWritten)
        (*argument.getAsObject())["written"] = true;
  }

  SmallVector<Int> readParameters(Block &body, ViewLowering &views,
                                  Buffer parameterBuffer) {
    Emitter &e = views.emitter();
    Type word = e.getI32Type();
    Values words;
    if (hasParameterBuffer()) {
      words = views.memory.load(views.memory.add(parameterBuffer), 0, word,
                                parameterCount);
    } else if (target.isOpenCL()) {
      for (unsigned i = 0; i < parameterCount; ++i)
        words.push_back(body.addArgument(word, e.getLoc()));
    } else if (parameterCount != 0) {
      auto type = spirv::PointerType::get(
          spirv::StructType::get(
              spirv::ArrayType::get(word, parameterCount, /*stride=*/4), {0}),
          spirv::StorageClass::PushConstant);
      Value block = spirv::AddressOfOp::create(
          e, type, globals.get(type, {}, "spirv_ext_parameters"));
      for (unsigned i = 0; i < parameterCount; ++i)
        words.push_back(spirv::LoadOp::create(
            e, pointerInBlock(e, block, emit(e, Int(i)))));
    }
    return llvm::map_to_vector(words,
                               [&](Value value) { return Int(e, value); });
  }

  LogicalResult bindBuffers(gpu::GPUFuncOp kernel, ViewLowering &views) {
    Block &body = kernel.front();
    Emitter &e = views.emitter();
    e.setInsertionPointToStart(&body);
    SmallVector<Value> arguments(
        body.getArguments().take_front(kernel.getNumArguments()));
    SmallVector<Value> allocations(
        body.getArguments().drop_front(arguments.size()));
    auto isArray = [](Value value) { return isa<MemRefType>(value.getType()); };
    unsigned arrayCount = llvm::count_if(arguments, isArray);

    SmallVector<Buffer> storage;
    while (storage.size() <
           arrayCount + constants.size() + hasParameterBuffer()) {
      storage.push_back({Space::Storage, unsigned(storage.size())});
      if (target.isOpenCL())
        storage.back().pointer = body.addArgument(
            spirv::PointerType::get(e.getI32Type(),
                                    spirv::StorageClass::CrossWorkgroup),
            e.getLoc());
    }
    SmallVector<Int> words = readParameters(
        body, views, hasParameterBuffer() ? storage.back() : Buffer{});
    ArrayRef<Int> unread = words;
    for (Value scalar :
         llvm::make_filter_range(arguments, std::not_fn(isArray))) {
      Type type = scalar.getType();
      Int low = unread.consume_front();
      scalar.replaceAllUsesWith(
          bitWidth(type) <= 32
              ? fromBits(e, low, type)
              : joinWords(e, low, unread.consume_front(), type));
    }
    for (auto [binding, array] :
         llvm::enumerate(llvm::make_filter_range(arguments, isArray))) {
      // A tensor function's kernels have their sizes as scalars.
      size_t dynamic = cast<MemRefType>(array.getType()).getNumDynamicDims();
      SmallVector<Int> sizes(dynamic, 0);
      if (!isTensorFunction)
        for (Int &size : sizes)
          size = unread.consume_front();
      if (failed(views.addBuffer(array, storage[binding], sizes)))
        return failure();
    }

    size_t workgroupAttributions = kernel.getNumWorkgroupAttributions();
    kernel.walk([&](Operation *op) {
      if (isa<memref::AllocOp, memref::AllocaOp>(op) || constantData(op))
        allocations.push_back(op->getResult(0));
    });
    for (auto [number, memref] : llvm::enumerate(allocations)) {
      Operation *op = memref.getDefiningOp();
      Buffer buffer{number < workgroupAttributions ||
                            isInWorkgroupMemory(memref)
                        ? Space::Workgroup
                        : Space::Private};
      if (DenseElementsAttr data = op ? constantData(op) : nullptr)
        buffer = storage[arrayCount + constants.at(data)];
      if (failed(views.addBuffer(memref, buffer)))
        return failure();
    }
    return success();
  }

  const Target &target;
  Globals &globals;
  json::Object signature;
  bool isTensorFunction;
  unsigned parameterCount;
  DenseMap<Attribute, unsigned> constants;
};
} // namespace

/// An OpenCL driver takes an entry point's name as a C symbol and a file name.
static void renameForOpenCL(ArrayRef<gpu::GPUFuncOp> kernels) {
  for (auto [number, kernel] : llvm::enumerate(kernels)) {
    std::string name = kernel->getAttrOfType<StringAttr>("sym_name").str();
    name.resize(std::min<size_t>(name.size(), 32));
    std::replace_if(name.begin(), name.end(), std::not_fn(llvm::isAlnum), '_');
    SymbolTable::setSymbolName(kernel,
                               ("k" + Twine(number) + "_" + name).str());
  }
}

static LogicalResult lowerKernels(ModuleOp module) {
  Target target = Target::of(module);
  auto kernels = *module.getOps<gpu::GPUModuleOp>().begin();
  auto all = llvm::to_vector(kernels.getOps<gpu::GPUFuncOp>());

  SmallVector<std::pair<json::Object, ArrayRef<gpu::GPUFuncOp>>, 0> groups;
  for (ArrayRef<gpu::GPUFuncOp> rest = all; !rest.empty();) {
    gpu::GPUFuncOp first = rest.front();
    Attribute text = first->getAttr(kSignatureAttr);
    FailureOr<json::Object> signature =
        text ? FailureOr<json::Object>(std::move(*fromText(text).getAsObject()))
             : describeSignature(first, "gpu");
    if (failed(signature))
      return failure();
    size_t count = 1 + rest.drop_front()
                           .take_while([](gpu::GPUFuncOp kernel) {
                             return kernel->hasAttr(kWorkgroupsAttr) &&
                                    !kernel->hasAttr(kSignatureAttr);
                           })
                           .size();
    groups.push_back({std::move(*signature), rest.take_front(count)});
    rest = rest.drop_front(count);
  }
  if (target.isOpenCL())
    renameForOpenCL(all);

  Globals globals(kernels);
  json::Array descriptions;
  for (auto &[signature, dispatches] : groups) {
    FailureOr<json::Object> description =
        KernelLowering(target, globals, std::move(signature)).run(dispatches);
    if (failed(description))
      return failure();
    descriptions.push_back(std::move(*description));
  }
  // Written by hand, since the version must come first.
  module->setAttr(
      kLaunchAttr,
      StringAttr::get(module.getContext(),
                      kLaunchPrefix + Twine(kFormatVersion) + ",\"api\":\"" +
                          (target.isOpenCL() ? "opencl" : "vulkan") +
                          "\",\"kernels\":" + toText(std::move(descriptions)) +
                          "}"));
  return success();
}

namespace {
struct LowerKernelsPass final : impl::LowerKernelsBase<LowerKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(lowerKernels(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
