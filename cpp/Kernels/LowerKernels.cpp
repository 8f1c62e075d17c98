// Gives each kernel the calling convention.

#include "Dialect/Program.h"
#include "Kernels/Matrices.h"
#include "Kernels/Threads.h"
#include "Kernels/Views.h"
#include "Support/Passes.h"
#include "Target/Layout.h"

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

/// The memory that the type of `memref` names. The numbers are those that
/// upstream gives to the storage classes.
static Space spaceOf(Value memref) {
  Attribute space = cast<MemRefType>(memref.getType()).getMemorySpace();
  if (auto named = dyn_cast_if_present<gpu::AddressSpaceAttr>(space))
    return named.getValue() == gpu::AddressSpace::Workgroup ? Space::Workgroup
           : named.getValue() == gpu::AddressSpace::Private ? Space::Private
                                                            : Space::Storage;
  if (auto number = dyn_cast_if_present<IntegerAttr>(space))
    return number.getValue() == 3                             ? Space::Workgroup
           : number.getValue() == 5 || number.getValue() == 6 ? Space::Private
                                                              : Space::Storage;
  using Class = spirv::StorageClass;
  if (auto storage = dyn_cast_if_present<spirv::StorageClassAttr>(space))
    return storage.getValue() == Class::Workgroup ? Space::Workgroup
           : llvm::is_contained({Class::Private, Class::Function},
                                storage.getValue())
               ? Space::Private
               : Space::Storage;
  return Space::Storage;
}

/// The host can only bind an array that all threads share.
static LogicalResult checkArguments(gpu::GPUFuncOp kernel) {
  for (Value argument :
       kernel.front().getArguments().take_front(kernel.getNumArguments())) {
    if (!isa<MemRefType>(argument.getType()) ||
        spaceOf(argument) == Space::Storage)
      continue;
    StringRef space =
        spaceOf(argument) == Space::Workgroup ? "workgroup" : "private";
    return emitError(argument.getLoc())
           << "a kernel's argument cannot be in " << space
           << " memory; declare it in the kernel's '" << space << "(...)' list";
  }
  return success();
}

namespace {
class KernelLowering {
public:
  KernelLowering(gpu::GPUFuncOp kernel, const Target &target, Globals &globals)
      : kernel(kernel), target(target), globals(globals),
        isGenerated(kernel->hasAttr(kGeneratedNote)) {
    for (Type type : kernel.getArgumentTypes())
      if (auto array = dyn_cast<MemRefType>(type))
        parameterCount += isGenerated ? 0 : array.getNumDynamicDims();
      else
        parameterCount += llvm::divideCeil(bitWidth(type), 32);
    kernel.walk([&](DataOp data) {
      constants.try_emplace(data.getValue(), constants.size());
    });
  }

  LogicalResult run() {
    FailureOr<WorkgroupSize> size = workgroupSizeOf(kernel);
    bool hasBarrier =
        kernel.walk([](gpu::BarrierOp) { return WalkResult::interrupt(); })
            .wasInterrupted();
    int64_t lanes = widestCluster(kernel);
    if (failed(size) || failed(checkArguments(kernel)) ||
        failed(lowerCollectives(kernel, target, *size)) ||
        failed(lowerMatrices(kernel, target)))
      return failure();

    Block &body = kernel.front();
    unsigned oldArguments = body.getNumArguments();
    NamedAttrList notes;
    {
      ViewLowering views(kernel, target);
      if (failed(bindBuffers(views)) || failed(views.run()))
        return failure();
      views.memory.declare(globals, /*mayAlias=*/!isGenerated,
                           /*isCoherent=*/hasBarrier && !isGenerated);
      notes = describe(views.memory);
    }
    if (ArrayAttr products = describeMatrixProducts(kernel))
      notes.set(kMatricesNote, products);
    if (lanes > 1)
      notes.set(kLanesNote, Builder(kernel).getI64IntegerAttr(lanes));
    if (failed(lowerThreadOps(kernel, target, *size, globals)))
      return failure();

    body.eraseArguments(0, oldArguments);
    OpBuilder builder(kernel);
    auto lowered = gpu::GPUFuncOp::create(
        builder, kernel.getLoc(), kernel.getName(),
        builder.getFunctionType(body.getArgumentTypes(), {}));
    lowered.getBody().takeBody(kernel.getBody());
    for (NamedAttribute note : notes)
      lowered->setAttr(note.getName(), note.getValue());
    lowered->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                     builder.getUnitAttr());
    lowered->setAttr(spirv::getEntryPointABIAttrName(),
                     spirv::getEntryPointABIAttr(builder.getContext(), *size));
    kernel.erase();
    return success();
  }

private:
  bool hasParameterBuffer() const {
    return parameterCount > kMaxPushConstantWords;
  }

  /// What the launch description needs, and the lowered kernel no longer shows.
  NamedAttrList describe(Memory &memory) {
    Builder b(kernel);
    NamedAttrList notes;
    int64_t sharedBytes = 0;
    for (const Buffer &buffer : memory.buffers())
      sharedBytes += buffer.space == Space::Workgroup ? 4 * buffer.words : 0;
    notes.set(kSharedBytesNote, b.getI64IntegerAttr(sharedBytes));
    if (isGenerated) {
      notes.set(kGeneratedNote, b.getUnitAttr());
      return notes;
    }
    SmallVector<int32_t> written;
    auto buffer = memory.buffers().begin() + hasParameterBuffer();
    for (auto [number, type] : llvm::enumerate(kernel.getArgumentTypes()))
      if (isa<MemRefType>(type) && (buffer++)->isWritten)
        written.push_back(number);
    notes.set(kWrittenNote, b.getDenseI32ArrayAttr(written));
    notes.set(kConstantsNote, b.getArrayAttr(llvm::to_vector(
                                  llvm::make_first_range(constants))));
    Attribute declared = kernel->getAttr(kDeclaredNote);
    notes.set(kDeclaredNote,
              declared ? declared : kernel.getFunctionTypeAttr());
    if (Attribute grid = kernel.getKnownGridSizeAttr())
      notes.set(kernel.getKnownGridSizeAttrName(), grid);
    return notes;
  }

  /// Takes the words of one scalar from the front of `words`.
  static Value assemble(Emitter &e, Type type, ArrayRef<Int> &words) {
    auto pair = dyn_cast<ComplexType>(type);
    if (pair && bitWidth(type) > 32) {
      Value real = assemble(e, pair.getElementType(), words);
      return complex::CreateOp::create(
          e, type, real, assemble(e, pair.getElementType(), words));
    }
    Int low = words.consume_front();
    if (pair) { // Both parts share the word.
      Value real = fromBits(e, low, pair.getElementType());
      return complex::CreateOp::create(
          e, type, real, fromBits(e, low >> 16, pair.getElementType()));
    }
    return bitWidth(type) <= 32
               ? fromBits(e, low, type)
               : joinWords(e, low, words.consume_front(), type);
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

  LogicalResult bindBuffers(ViewLowering &views) {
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
         llvm::make_filter_range(arguments, std::not_fn(isArray)))
      scalar.replaceAllUsesWith(assemble(e, scalar.getType(), unread));
    for (auto [binding, array] :
         llvm::enumerate(llvm::make_filter_range(arguments, isArray))) {
      size_t dynamic = cast<MemRefType>(array.getType()).getNumDynamicDims();
      SmallVector<Int> sizes(dynamic, 0);
      if (!isGenerated)
        for (Int &size : sizes)
          size = unread.consume_front();
      if (failed(views.addBuffer(array, storage[binding], sizes)))
        return failure();
    }

    size_t workgroupAttributions = kernel.getNumWorkgroupAttributions();
    kernel.walk([&](Operation *op) {
      if (isa<memref::AllocOp, memref::AllocaOp, DataOp>(op))
        allocations.push_back(op->getResult(0));
    });
    for (auto [number, memref] : llvm::enumerate(allocations)) {
      Buffer buffer{number < workgroupAttributions ||
                            spaceOf(memref) == Space::Workgroup
                        ? Space::Workgroup
                        : Space::Private};
      if (auto allocation = memref.getDefiningOp<memref::AllocOp>())
        buffer.isWide = isGenerated && allocation.getAlignment() == 16u;
      if (auto data = memref.getDefiningOp<DataOp>())
        buffer = storage[arrayCount + constants.lookup(data.getValue())];
      if (failed(views.addBuffer(memref, buffer)))
        return failure();
    }
    return success();
  }

  gpu::GPUFuncOp kernel;
  const Target &target;
  Globals &globals;
  bool isGenerated;
  unsigned parameterCount = 0;
  llvm::MapVector<Attribute, unsigned> constants;
};
} // namespace

static LogicalResult lowerKernels(ModuleOp module) {
  Target target = Target::of(module);
  gpu::GPUModuleOp kernels = kernelsOf(module);
  Globals globals(kernels);
  for (auto kernel : llvm::to_vector(kernels.getOps<gpu::GPUFuncOp>()))
    if (failed(KernelLowering(kernel, target, globals).run()))
      return failure();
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
