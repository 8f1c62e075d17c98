// Gives each kernel the calling convention.

#include "Dialect/Program.h"
#include "Kernels/Matrices.h"
#include "Kernels/Threads.h"
#include "Kernels/Views.h"
#include "Support/Holds.h"
#include "Support/Passes.h"
#include "Target/Layout.h"

#define DEBUG_TYPE "spirv-ext-lower-kernels"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_LOWERKERNELS
#include "Support/Passes.h.inc"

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

/// That of the value in the source, or else its number. Upstream declares the
/// built-ins without looking whether their names are taken.
static std::string nameOf(BlockArgument argument) {
  auto named = dyn_cast<NameLoc>(argument.getLoc());
  return named && !named.getName().strref().starts_with("__builtin__")
             ? llvm::json::fixUTF8(
                   named.getName().strref().take_front(256).split('\0').first)
             : "arg" + std::to_string(argument.getArgNumber());
}

namespace {
class KernelLowering {
public:
  KernelLowering(gpu::GPUFuncOp kernel, const Target &target, Globals &globals,
                 bool hasNames)
      : kernel(kernel), target(target), globals(globals), hasNames(hasNames),
        isGenerated(kernel->hasAttr(kGeneratedNote)) {
    auto arguments =
        kernel.front().getArguments().take_front(kernel.getNumArguments());
    for (BlockArgument scalar :
         llvm::make_filter_range(arguments, std::not_fn(isMemRef))) {
      parameters.push_back(nameOf(scalar));
      for (unsigned word = 1; 32 * word < bitWidth(scalar.getType()); ++word)
        parameters.push_back(nameOf(scalar) + "_word" + std::to_string(word));
    }
    for (BlockArgument array : llvm::make_filter_range(arguments, isMemRef))
      for (auto [dim, size] :
           llvm::enumerate(cast<MemRefType>(array.getType()).getShape()))
        if (!isGenerated && ShapedType::isDynamic(size))
          parameters.push_back(nameOf(array) + "_size" + std::to_string(dim));
    kernel.walk([&](DataOp data) {
      constants.try_emplace(data.getValue(), constants.size());
    });
  }

  LogicalResult run() {
    FailureOr<WorkgroupSize> size = workgroupSizeOf(kernel);
    bool hasBarrier = holds<gpu::BarrierOp>(kernel);
    int64_t lanes = widestCluster(kernel);
    if (failed(size) || failed(lowerCollectives(kernel, target, *size)) ||
        failed(lowerMatrices(kernel, target)))
      return failure();

    Block &body = kernel.front();
    unsigned oldArguments = body.getNumArguments();
    NamedAttrList notes;
    {
      ViewLowering views(kernel, target);
      if (failed(bindBuffers(views)) || failed(views.run()))
        return failure();
      views.memory.declare(globals, /*mayAlias=*/!isGenerated &&
                                        !kernel->hasAttr(kLaunchedNote),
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
    if (hasNames) {
      bindings.append(parameters);
      lowered->setAttr(kDebugAttr, listed(ArrayRef(bindings).take_front(
                                       lowered.getNumArguments())));
    }
    kernel.erase();
    return success();
  }

private:
  bool hasParameterBuffer() const {
    return parameters.size() > kMaxPushConstantWords;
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
    for (StringRef note : {kLaunchedNote, kAssertionsNote, kPrintsNote})
      if (Attribute value = kernel->getAttr(note))
        notes.set(note, value);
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

  ArrayAttr listed(ArrayRef<std::string> names) {
    return Builder(kernel).getStrArrayAttr(
        SmallVector<StringRef>(names.begin(), names.end()));
  }

  /// A member for each word: HLSL cannot pack an array so tightly.
  Value pushConstants(Emitter &e) {
    SmallVector<Type> words(parameters.size(), e.getI32Type());
    auto offsets = llvm::map_to_vector(llvm::seq<uint32_t>(words.size()),
                                       [](uint32_t i) { return 4 * i; });
    auto block = spirv::StructType::get(words, offsets);
    SmallVector<NamedAttribute> names;
    if (hasNames) {
      // Members have their names from their type.
      block = spirv::StructType::getIdentified(
          e.getContext(), "parameters_" + llvm::join(parameters, "_") + "_" +
                              std::to_string(words.size()));
      (void)block.trySetBody(words, offsets);
      names.push_back({kDebugAttr, listed(parameters)});
    }
    auto type =
        spirv::PointerType::get(block, spirv::StorageClass::PushConstant);
    return spirv::AddressOfOp::create(
        e, type, globals.get(type, names, "spirv_ext_parameters"));
  }

  SmallVector<Int> readParameters(Block &body, ViewLowering &views,
                                  Buffer parameterBuffer) {
    Emitter &e = views.emitter();
    Type word = e.getI32Type();
    Values words;
    if (hasParameterBuffer()) {
      words = views.memory.load(views.memory.add(parameterBuffer), 0, word,
                                parameters.size());
    } else if (target.isOpenCL()) {
      for (unsigned i = 0; i < parameters.size(); ++i)
        words.push_back(body.addArgument(word, e.getLoc()));
    } else if (!parameters.empty()) {
      Value block = pushConstants(e);
      for (unsigned i = 0; i < parameters.size(); ++i)
        words.push_back(spirv::LoadOp::create(
            e, spirv::AccessChainOp::create(
                   e, block,
                   spirv::ConstantOp::create(e, word, e.getI32IntegerAttr(i))
                       .getResult())));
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
    for (Value array : llvm::make_filter_range(arguments, isMemRef))
      bindings.push_back(nameOf(cast<BlockArgument>(array)));
    unsigned arrayCount = bindings.size();
    bindings.append(constants.size(), "constant");
    bindings.append(hasParameterBuffer(), "parameters");

    SmallVector<Buffer> storage;
    for (const std::string &name : bindings) {
      storage.push_back({Space::Storage, unsigned(storage.size())});
      storage.back().name = hasNames ? name : "";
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
         llvm::make_filter_range(arguments, std::not_fn(isMemRef)))
      scalar.replaceAllUsesWith(assemble(e, scalar.getType(), unread));
    for (auto [binding, array] :
         llvm::enumerate(llvm::make_filter_range(arguments, isMemRef))) {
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
                            spaceOf(memref.getType()) == Space::Workgroup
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
  bool hasNames, isGenerated;
  /// The name of each word, and of each buffer that is bound.
  SmallVector<std::string> parameters, bindings;
  llvm::MapVector<Attribute, unsigned> constants;
};

struct LowerKernelsPass final : impl::LowerKernelsBase<LowerKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    Target target = Target::of(getOperation());
    gpu::GPUModuleOp kernels = kernelsOf(getOperation());
    Globals globals(kernels);
    for (auto kernel : llvm::to_vector(kernels.getOps<gpu::GPUFuncOp>()))
      if (failed(KernelLowering(kernel, target, globals, debugInfo).run()))
        return signalPassFailure();
    for (auto kernel : kernels.getOps<gpu::GPUFuncOp>()) {
      int64_t bytes =
          kernel->getAttrOfType<IntegerAttr>(kSharedBytesNote).getInt();
      LLVM_DEBUG(llvm::dbgs()
                 << kernel.getName() << ": " << bytes << " bytes\n");
      sharedBytes += bytes;
    }
  }
};
} // namespace

} // namespace mlir::spirv_ext
