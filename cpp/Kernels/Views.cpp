#include "Kernels/Views.h"

#include "Dialect/Program.h"
#include "Emit/Blocks.h"
#include "Host/Buffers.h"
#include "Kernels/Threads.h"
#include "Target/Layout.h"

namespace mlir::spirv_ext {

View View::contiguous(Int buffer, ArrayRef<Int> sizes, Int base) {
  View view{buffer, 0, SmallVector<Int>(sizes),
            SmallVector<Int>(sizes.size(), 1), base};
  for (int dim = int(sizes.size()) - 2; dim >= 0; --dim)
    view.strides[dim] = view.strides[dim + 1] * sizes[dim + 1];
  return view;
}

/// The scalars in a value, or in one element of a memref.
static int64_t lanesOf(Type type) {
  if (isa<MemRefType>(type))
    type = getElementTypeOrSelf(type);
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.getNumElements() : isa<ComplexType>(type) ? 2 : 1;
}

static Type scalarOf(Type memref) {
  Type element = getElementTypeOrSelf(getElementTypeOrSelf(memref));
  auto pair = dyn_cast<ComplexType>(element);
  return pair ? pair.getElementType() : element;
}

static int64_t elementBits(Type memref) {
  return lanesOf(memref) * storageBits(scalarOf(memref));
}

static SmallVector<Int> sizesOf(MemRefType type, ArrayRef<Int> dynamicSizes) {
  return llvm::map_to_vector(type.getShape(), [&](int64_t size) {
    return ShapedType::isDynamic(size) ? dynamicSizes.consume_front() : size;
  });
}

/// Restates `index` so that it shows an alignment that the user promised.
static Int aligned(Int index, uint64_t bytes, int64_t bits) {
  uint64_t elements =
      std::min<uint64_t>(bytes, kWidestAccessBits / 8) * 8 / bits;
  return index.value && llvm::isPowerOf2_64(bits) && elements > 1
             ? index & -int64_t(elements)
             : index;
}

/// Whether all that `type` says of its layout is certainly true of `view`.
static bool admitsLayout(MemRefType type, const View &view) {
  SmallVector<int64_t> strides;
  int64_t offset;
  auto admits = [](int64_t stated, Int actual) {
    return ShapedType::isDynamic(stated) || actual.is(stated);
  };
  return type.getLayout().isIdentity() ||
         (succeeded(type.getStridesAndOffset(strides, offset)) &&
          admits(offset, view.offset) &&
          llvm::all_of(llvm::zip_equal(strides, view.strides),
                       [&](auto pair) { return std::apply(admits, pair); }));
}

/// `root`, and every memref that may be a view of it.
static SetVector<Value> viewsOf(Value root) {
  SetVector<Value> reached;
  reached.insert(root);
  for (size_t next = 0; next < reached.size(); ++next) {
    Value memref = reached[next];
    for (Operation *user : memref.getUsers()) {
      Operation *op =
          user->hasTrait<OpTrait::IsTerminator>() ? user->getParentOp() : user;
      Values made(op->getResults());
      for (Region &region : op->getRegions())
        llvm::append_range(made, region.getArguments());
      // Control flow passes a memref on as it is; any other op makes a view of
      // it.
      for (Value value : made)
        if (op->getNumRegions() ? value.getType() == memref.getType()
                                : isa<MemRefType>(value.getType()))
          reached.insert(value);
    }
  }
  return reached;
}

ViewLowering::ViewLowering(gpu::GPUFuncOp kernel, const Target &target)
    : Splitter(kernel), memory(e, target, kernel->hasAttr(kGeneratedNote)),
      target(target) {
  kernel.walk([&](memref::ViewOp op) { shifted.insert_range(viewsOf(op)); });
}

LogicalResult ViewLowering::addBuffer(Value memref, Buffer buffer,
                                      ArrayRef<Int> dynamicSizes) {
  auto type = cast<MemRefType>(memref.getType());
  if (elementBits(type) == 0)
    return emitError(memref.getLoc())
           << "memory cannot hold " << type.getElementType();
  if (buffer.space != Space::Storage) {
    if (!type.hasStaticShape() || !type.getLayout().isIdentity())
      return emitError(memref.getLoc(), "workgroup and private memory need a "
                                        "static shape and the default layout");
    constexpr int64_t kMaxWords = 1 << 22;
    int64_t words =
        llvm::divideCeil(type.getNumElements() * elementBits(type), 32);
    if (words > kMaxWords)
      return emitError(memref.getLoc(),
                       "workgroup and private memory hold at most 16 MiB");
    buffer.words = std::max<int64_t>(words, 1);
  }
  size_t number = memory.buffers().size();
  View view = views[memref] =
      View::contiguous(number, sizesOf(type, dynamicSizes));
  SetVector<Value> reached = viewsOf(memref);
  auto isUsedBy = [&](function_ref<bool(Operation *)> test) {
    return llvm::any_of(reached, [&](Value each) {
      return llvm::any_of(each.getUsers(), test);
    });
  };
  // Code that goes by indices alone cannot tell what the strides are.
  if (!admitsLayout(type, view) &&
      (repeatsElements(type) ||
       isUsedBy(llvm::IsaPred<memref::ReinterpretCastOp,
                              memref::ExtractStridedMetadataOp, PointerOp>)))
    return emitError(memref.getLoc())
           << "arrays are contiguous and row-major, which " << type
           << " contradicts, and this kernel depends on its strides; take a "
              "view inside the kernel";
  buffer.isLong =
      buffer.space == Space::Workgroup && storageBits(scalarOf(type)) == 64 &&
      isUsedBy(llvm::IsaPred<memref::AtomicRMWOp, memref::GenericAtomicRMWOp>);
  SmallVector<Value> &carried = holders[memref];
  if (Operation *op = memref.getDefiningOp();
      op && buffer.space != Space::Storage)
    for (Value value : reached)
      if (isa<BlockArgument>(value) &&
          value.getParentRegion()->isAncestor(op->getParentRegion()))
        carried.push_back(value);
  // One instance more than the loops can hold, so that one is always free.
  for (size_t instance = 0; instance <= carried.size(); ++instance) {
    for (Value value : reached)
      origins[value].push_back(number + instance);
    memory.add(buffer);
  }
  return success();
}

/// Picks the first instance of an allocation that no loop holds.
void ViewLowering::allocate(Value memref) {
  SmallVector<Value> carried = holders.lookup(memref);
  int64_t first = views.at(memref).buffer.literal;
  Int chosen = first + carried.size();
  for (int64_t number = chosen.literal - 1; number >= first; --number) {
    Bool isFree = true;
    for (Value holder : carried)
      isFree = isFree & (views.at(holder).buffer != number);
    chosen = select(isFree, number, chosen);
  }
  views[memref].buffer = chosen;
}

std::optional<SmallVector<Type>> ViewLowering::partTypes(Type type) {
  if (auto memref = dyn_cast<MemRefType>(type))
    return SmallVector<Type>(3 + 2 * memref.getRank(), e.getI32Type());
  return std::nullopt;
}

Values ViewLowering::partsOf(Value value) {
  View view = views.at(value);
  Values parts = {emit(e, view.buffer), emit(e, view.offset)};
  for (Int part : llvm::concat<Int>(view.sizes, view.strides))
    parts.push_back(emit(e, part));
  parts.push_back(emit(e, view.base));
  return parts;
}

void ViewLowering::setParts(Value value, ValueRange parts) {
  View view{{e, parts[0]}, {e, parts[1]}, {}, {}};
  size_t rank = parts.size() / 2 - 1;
  for (size_t dim = 0; dim < rank; ++dim) {
    view.sizes.push_back({e, parts[2 + dim]});
    view.strides.push_back({e, parts[2 + rank + dim]});
  }
  if (shifted.contains(value))
    view.base = {e, parts.back()};
  views[value] = view;
}

Int ViewLowering::toInt(OpFoldResult index) {
  if (std::optional<int64_t> known = getConstantIntValue(index))
    return *known;
  return resize({e, cast<Value>(index)}, 32, /*isSigned=*/true);
}

SmallVector<Int> ViewLowering::toInts(ArrayRef<OpFoldResult> indices) {
  return llvm::map_to_vector(indices, [&](OpFoldResult i) { return toInt(i); });
}

/// The view that `op` makes of another.
std::optional<View> ViewLowering::derive(Operation *op) {
  if (op->getNumOperands() == 0 || !views.contains(op->getOperand(0)))
    return std::nullopt;
  View source = views.at(op->getOperand(0));
  View view{source.buffer, source.offset, {}, {}, source.base};
  return llvm::TypeSwitch<Operation *, std::optional<View>>(op)
      .Case<memref::CastOp, memref::MemorySpaceCastOp>(
          [&](auto) { return source; })
      .Case([&](memref::AssumeAlignmentOp op) {
        // The promise is of their sum, so it says nothing unless one is 0.
        if (source.base.is(0))
          source.offset = aligned(source.offset, op.getAlignment(),
                                  elementBits(op.getType()));
        else if (source.offset.is(0))
          source.base = aligned(source.base, op.getAlignment(), 8);
        return source;
      })
      .Case([&](memref::SubViewOp op) {
        llvm::SmallBitVector dropped = op.getDroppedDims();
        for (auto [dim, offset, size, step] :
             llvm::enumerate(op.getMixedOffsets(), op.getMixedSizes(),
                             op.getMixedStrides())) {
          view.offset = view.offset + toInt(offset) * source.strides[dim];
          if (dropped[dim])
            continue;
          view.sizes.push_back(toInt(size));
          view.strides.push_back(source.strides[dim] * toInt(step));
        }
        return view;
      })
      .Case([&](memref::ReinterpretCastOp op) {
        return View{source.buffer, toInt(op.getMixedOffsets().front()),
                    toInts(op.getMixedSizes()), toInts(op.getMixedStrides()),
                    source.base};
      })
      .Case([&](memref::ViewOp op) {
        return View::contiguous(
            source.buffer,
            sizesOf(op.getType(), toInts(getAsOpFoldResult(op.getSizes()))),
            source.base + source.offset + toInt(op.getByteShift()));
      })
      .Case([&](vector::TypeCastOp op) {
        return View::contiguous(source.buffer, sizesOf(op.getType(), {}),
                                source.base);
      })
      .Case([&](memref::TransposeOp op) {
        view.sizes =
            applyPermutationMap<Int>(op.getPermutation(), source.sizes);
        view.strides =
            applyPermutationMap<Int>(op.getPermutation(), source.strides);
        return view;
      })
      .Case([&](memref::ExpandShapeOp op) {
        view.sizes = toInts(op.getMixedOutputShape());
        view.strides.assign(view.sizes.size(), 1);
        for (auto [dim, group] :
             llvm::enumerate(op.getReassociationIndices())) {
          Int stride = source.strides[dim];
          for (int64_t part : llvm::reverse(group)) {
            view.strides[part] = stride;
            stride = stride * view.sizes[part];
          }
        }
        return view;
      })
      .Case([&](memref::CollapseShapeOp op) {
        for (const ReassociationIndices &group : op.getReassociationIndices()) {
          // The stride of a dimension of size 1 means nothing.
          Int size = 1, stride = source.strides[group.front()];
          for (int64_t part : group) {
            size = size * source.sizes[part];
            stride =
                select(source.sizes[part] == 1, stride, source.strides[part]);
          }
          view.sizes.push_back(size);
          view.strides.push_back(op.getType().getLayout().isIdentity() &&
                                         source.strides[group.back()].is(1)
                                     ? 1
                                     : stride);
        }
        return view;
      })
      .Default(std::nullopt);
}

/// Answers an op that asks about a view.
LogicalResult ViewLowering::query(Operation *op) {
  if (!isa<memref::DimOp, memref::RankOp, memref::ExtractStridedMetadataOp>(op))
    return failure();
  View view = views.at(op->getOperand(0));
  SmallVector<Int> answers = {view.sizes.size()};
  ValueRange results = op->getResults();
  if (auto dim = dyn_cast<memref::DimOp>(op)) {
    Int which = toInt(dim.getIndex());
    for (auto [number, size] : llvm::enumerate(view.sizes))
      answers[0] = select(which == number, size, answers[0]);
  } else if (isa<memref::ExtractStridedMetadataOp>(op)) {
    views[results.front()] = View{view.buffer, 0, {}, {}, view.base};
    results = results.drop_front();
    answers = {view.offset};
    llvm::append_range(answers, llvm::concat<Int>(view.sizes, view.strides));
  }
  for (auto [result, answer] : llvm::zip_equal(results, answers))
    result.replaceAllUsesWith(fromBits(e, answer, e.getIndexType()));
  return success();
}

Values ViewLowering::inBuffer(Value memref,
                              function_ref<Values(Buffer &)> use) {
  Int number = views.at(memref).buffer;
  if (!number.value)
    return use(memory.buffers()[number.literal]);
  // Vulkan cannot choose between pointers, so the access itself branches.
  std::function<Values(ArrayRef<size_t>)> among =
      [&](ArrayRef<size_t> numbers) {
        size_t half = numbers.size() / 2;
        if (half == 0)
          return use(memory.buffers()[numbers.front()]);
        return branch(
            number < numbers[half],
            [&] { return among(numbers.take_front(half)); },
            [&] { return among(numbers.drop_front(half)); });
      };
  return among(origins.at(memref));
}

Values ViewLowering::locate(Operation *op, Value memref, ValueRange indices,
                            function_ref<Values(Buffer &, Int)> use,
                            function_ref<Values(Buffer &, Int)> useBytes) {
  auto type = cast<MemRefType>(memref.getType());
  // Only poison comes from no buffer.
  if (!origins.contains(memref))
    return Values(op->getNumResults() ? lanesOf(op->getResult(0).getType()) : 0,
                  fromBits(e, 0, scalarOf(type)));
  View view = views.at(memref);
  Int index = view.offset;
  for (auto [position, stride] : llvm::zip_equal(indices, view.strides))
    index = index + toInt(position) * stride;
  index = index * lanesOf(type);

  int64_t bits = storageBits(scalarOf(type)), bytes = bits / 8;
  Int element = index + (bytes ? view.base / bytes : view.base * (8 / bits));
  if (auto promise = op->getAttrOfType<IntegerAttr>("alignment"))
    element = aligned(element, promise.getInt(), bits);
  Bool isAligned = true;
  if (useBytes && bytes > 1 &&
      memory.addresses.knownZeros(view.base) < llvm::Log2_64(bytes))
    isAligned = view.base % bytes == 0;
  return inBuffer(memref, [&](Buffer &buffer) {
    return branch(
        isAligned, [&] { return use(buffer, element); },
        [&] { return useBytes(buffer, index * bytes + view.base); });
  });
}

/// The instruction that does `kind` to an i32; empty if there is none.
static StringRef atomicInstruction(arith::AtomicRMWKind kind) {
  using Kind = arith::AtomicRMWKind;
  static const DenseMap<Kind, StringRef> kInstructions = {
      {Kind::addi, "spirv.AtomicIAdd"}, {Kind::andi, "spirv.AtomicAnd"},
      {Kind::ori, "spirv.AtomicOr"},    {Kind::xori, "spirv.AtomicXor"},
      {Kind::maxs, "spirv.AtomicSMax"}, {Kind::maxu, "spirv.AtomicUMax"},
      {Kind::mins, "spirv.AtomicSMin"}, {Kind::minu, "spirv.AtomicUMin"}};
  return kInstructions.lookup(kind);
}

LogicalResult ViewLowering::atomic(Operation *op, Value memref,
                                   ValueRange indices) {
  Type type = op->getResult(0).getType();
  if (bitWidth(type) > 32) {
    if (failed(require(op, target, spirv::Capability::Int64Atomics)))
      return failure();
    for (size_t number : origins.lookup(memref))
      if (Buffer &buffer = memory.buffers()[number];
          buffer.space == Space::Workgroup && !buffer.isLong)
        return op->emitOpError("needs workgroup memory that was allocated with "
                               "elements of 64 bits");
  }
  if (Int base = views.at(memref).base;
      !base.value && base.literal * 8 % storageBits(type) != 0)
    return op->emitOpError("needs a view that is aligned to its elements");
  auto simple = dyn_cast<memref::AtomicRMWOp>(op);
  auto change = [&](Value old) -> Value {
    if (simple && simple.getKind() == arith::AtomicRMWKind::assign)
      return simple.getValue();
    if (simple)
      return arith::getReductionOp(simple.getKind(), e, e.getLoc(), old,
                                   simple.getValue());
    return cloneBlock(e, op->getRegion(0).front(), old).front();
  };
  StringRef instruction =
      simple && type.isInteger(32) ? atomicInstruction(simple.getKind()) : "";
  op->replaceAllUsesWith(
      locate(op, memref, indices, [&](Buffer &buffer, Int index) -> Values {
        if (instruction.empty() || buffer.space == Space::Private)
          return {memory.update(buffer, index, type, change)};
        return {
            memory.updateWord(buffer, index, instruction, simple.getValue())};
      }));
  return success();
}

LogicalResult ViewLowering::pointTo(PointerOp op) {
  Value memref = op.getMemref();
  Int number = views.at(memref).buffer;
  if (number.value || !origins.contains(memref) ||
      memory.buffers()[number.literal].space == Space::Private)
    return emitError(op.getLoc(), "a matrix must lie in one known argument, or "
                                  "in workgroup memory");
  Type element = scalarOf(memref.getType());
  bool isAligned = true;
  op->replaceAllUsesWith(
      locate(op, memref, op.getIndices(), [&](Buffer &buffer, Int index) {
        buffer.isWritten |= llvm::any_of(
            op->getUsers(), llvm::IsaPred<spirv::KHRCooperativeMatrixStoreOp>);
        isAligned =
            index.value || index.literal * storageBits(element) % 32 == 0;
        return Values{memory.pointerToMatrix(buffer, index, element)};
      }));
  if (!isAligned)
    return emitError(op.getLoc(), "a matrix must start at an aligned element");
  return success();
}

LogicalResult ViewLowering::access(Operation *op) {
  auto load = [&](Value memref, ValueRange indices) {
    Value result = op->getResult(0);
    Type type = result.getType();
    Values values = locate(
        op, memref, indices,
        [&](Buffer &buffer, Int index) {
          return memory.load(buffer, index, scalarOf(type), lanesOf(type));
        },
        [&](Buffer &buffer, Int byte) {
          return memory.loadAtByte(buffer, byte, scalarOf(type), lanesOf(type));
        });
    if (isa<ComplexType>(type))
      values[0] = complex::CreateOp::create(e, type, values[0], values[1]);
    if (!isa<VectorType>(type))
      result.replaceAllUsesWith(values.front());
    // Unrolling left a vector no other use.
    for (Operation *elements : result.getUsers()) {
      elements->replaceAllUsesWith(values);
      retire(elements);
    }
    return success();
  };
  auto store = [&](Value value, Value memref, ValueRange indices) {
    Values lanes = {value};
    if (auto elements = value.getDefiningOp<vector::FromElementsOp>())
      lanes = elements.getElements();
    if (isa<ComplexType>(value.getType()))
      lanes = {complex::ReOp::create(e, value),
               complex::ImOp::create(e, value)};
    locate(
        op, memref, indices,
        [&](Buffer &buffer, Int index) {
          memory.store(buffer, index, lanes);
          return Values();
        },
        [&](Buffer &buffer, Int byte) {
          memory.storeAtByte(buffer, byte, lanes);
          return Values();
        });
    return success();
  };
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<memref::LoadOp, vector::LoadOp>(
          [&](auto op) { return load(op->getOperand(0), op.getIndices()); })
      .Case<memref::StoreOp, vector::StoreOp>([&](auto op) {
        return store(op->getOperand(0), op->getOperand(1), op.getIndices());
      })
      .Case<memref::AtomicRMWOp, memref::GenericAtomicRMWOp>(
          [&](auto op) { return atomic(op, op.getMemref(), op.getIndices()); })
      .Case([&](PointerOp op) { return pointTo(op); })
      .Case([](memref::DeallocOp) { return success(); })
      .Default([](Operation *op) {
        return op->emitOpError("is not supported in a kernel");
      });
}

LogicalResult ViewLowering::rewrite(Operation *op) {
  if (!touchesSplitType(op)) {
    if (op->getNumRegions() != 0)
      return op->emitOpError("is not supported in a kernel");
    return success();
  }
  retire(op);
  // Allocations and constants were made buffers beforehand.
  if (op->getNumResults() == 1 && views.contains(op->getResult(0))) {
    allocate(op->getResult(0));
    return success();
  }
  if (auto poison = dyn_cast<ub::PoisonOp>(op)) {
    setParts(poison,
             Values(partTypes(poison.getType())->size(), emit(e, Int(0))));
    return success();
  }
  if (auto choice = dyn_cast<arith::SelectOp>(op)) {
    Values parts = partsOf(choice.getTrueValue());
    for (auto [part, other] :
         llvm::zip_equal(parts, partsOf(choice.getFalseValue())))
      part =
          select({e, choice.getCondition()}, Int(e, part), Int(e, other)).value;
    setParts(choice, parts);
    return success();
  }
  if (std::optional<View> view = derive(op)) {
    Type type = op->getResult(0).getType();
    if (elementBits(type) == 0)
      return op->emitOpError() << "memory cannot hold " << scalarOf(type);
    if (isa<memref::ViewOp>(op) && !llvm::isPowerOf2_64(lanesOf(type)))
      return op->emitOpError(
          "needs scalars, or vectors whose length is a power of two");
    views[op->getResult(0)] = *view;
    return success();
  }
  return success(succeeded(query(op)) || succeeded(access(op)));
}

} // namespace mlir::spirv_ext
