#include "Kernels/Memory.h"

#include "Target/Layout.h"

namespace mlir::spirv_ext {

using spirv::StorageClass;

FlatSymbolRefAttr Globals::get(Type pointer,
                               ArrayRef<NamedAttribute> decorations,
                               StringRef name, bool mayReuse) {
  OpBuilder builder(pointer.getContext());
  FlatSymbolRefAttr &symbol = reusable[{
      pointer, builder.getArrayAttr({builder.getDictionaryAttr(decorations),
                                     builder.getStringAttr(name)})}];
  if (symbol && mayReuse)
    return symbol;
  Operation *module = symbols.getOp();
  auto variable =
      spirv::GlobalVariableOp::create(builder, module->getLoc(), pointer, name);
  for (NamedAttribute decoration : decorations)
    variable->setAttr(decoration.getName(), decoration.getValue());
  return symbol = FlatSymbolRefAttr::get(
             symbols.insert(variable, module->getRegion(0).front().begin()));
}

Buffer &Memory::add(Buffer buffer) {
  if (buffer.space == Space::Private)
    buffer.pointer = spirv::VariableOp::create(
        e,
        spirv::PointerType::get(
            spirv::ArrayType::get(e.getI32Type(), buffer.words),
            StorageClass::Function),
        StorageClass::Function, /*initializer=*/nullptr);
  return allBuffers.emplace_back(std::move(buffer));
}

/// NVIDIA's driver takes the decorations of one variable for those of all that
/// have its type. So each set of them has a type of its own, by a name.
static Type withOwnBlock(Type pointer, const NamedAttrList &decorations) {
  auto block = cast<spirv::StructType>(
      cast<spirv::PointerType>(pointer).getPointeeType());
  auto array = cast<spirv::RuntimeArrayType>(block.getElementType(0));
  std::string name = "spirv_ext_" + std::to_string(8 * array.getArrayStride());
  if (array.getElementType().isInteger(64))
    name += "_whole";
  for (NamedAttribute decoration : decorations)
    if (isa<UnitAttr>(decoration.getValue()))
      name += "_" + decoration.getName().str();
  auto named = spirv::StructType::getIdentified(pointer.getContext(), name);
  (void)named.trySetBody(array, {0});
  return spirv::PointerType::get(named, StorageClass::StorageBuffer);
}

void Memory::declare(Globals &globals, bool mayAlias, bool isCoherent) {
  // These decorations speak of the memory, under whichever name it is written.
  bool isAnyWritten = llvm::any_of(allBuffers, [](const Buffer &buffer) {
    return buffer.space == Space::Storage && buffer.isWritten;
  });
  for (Buffer &buffer : allBuffers) {
    bool isWritten = mayAlias ? isAnyWritten : buffer.isWritten;
    bool isStorage = buffer.space == Space::Storage;
    NamedAttrList decorations;
    if (isStorage) {
      decorations.set("descriptor_set", e.getI32IntegerAttr(0));
      decorations.set("binding", e.getI32IntegerAttr(buffer.binding));
      if (!isWritten)
        decorations.set("non_writable", e.getUnitAttr());
      // Each type of access has its own variable.
      bool hasSeveralNames = !llvm::all_equal(llvm::map_range(
          buffer.addresses, [](Value address) { return address.getType(); }));
      // A user's kernel may also write one element twice.
      if (mayAlias ||
          (isWritten && hasSeveralNames && (buffer.isRead || !isGenerated)))
        decorations.set("aliased", e.getUnitAttr());
      if (isCoherent && isWritten)
        decorations.set("coherent", e.getUnitAttr());
    }
    FlatSymbolRefAttr variable;
    for (spirv::AddressOfOp address : buffer.addresses) {
      if (isStorage)
        address.getPointer().setType(
            withOwnBlock(address.getType(), decorations));
      if (isStorage || !variable)
        variable = globals.get(address.getType(), decorations,
                               !buffer.name.empty() ? buffer.name.c_str()
                               : isStorage          ? "spirv_ext_buffer"
                                                    : "spirv_ext_shared",
                               /*mayReuse=*/isStorage);
      address.setVariableAttr(variable);
    }
  }
}

Value Memory::pointerTo(Buffer &buffer, Type unit, Int index) {
  Value position = emit(e, index);
  if (buffer.space == Space::Private)
    return spirv::AccessChainOp::create(e, buffer.pointer, position);
  if (buffer.pointer) {
    Value base = buffer.pointer;
    auto type = spirv::PointerType::get(unit, StorageClass::CrossWorkgroup);
    if (base.getType() != type)
      base = spirv::BitcastOp::create(e, type, base);
    return spirv::InBoundsPtrAccessChainOp::create(e, base, position,
                                                   ValueRange());
  }
  if (buffer.isWide) {
    auto type = spirv::PointerType::get(
        spirv::ArrayType::get(VectorType::get(4, e.getI32Type()),
                              buffer.words / 4),
        StorageClass::Workgroup);
    buffer.addresses.push_back(spirv::AddressOfOp::create(e, type, "pending"));
    Values path = {position};
    if (!isa<VectorType>(unit))
      path = {emit(e, index / 4), emit(e, index % 4)};
    return spirv::AccessChainOp::create(e, buffer.addresses.back(), path);
  }
  if (buffer.space == Space::Workgroup) {
    auto type = spirv::PointerType::get(
        spirv::ArrayType::get(unit, buffer.words >> buffer.isLong),
        StorageClass::Workgroup);
    buffer.addresses.push_back(spirv::AddressOfOp::create(e, type, "pending"));
    return spirv::AccessChainOp::create(e, buffer.addresses.back(), position);
  }
  // Vulkan has no pointer casts, but a binding may have several variables.
  auto vector = dyn_cast<VectorType>(unit);
  unsigned stride = bitWidth(unit) / 8 * (vector ? vector.getNumElements() : 1);
  auto type = spirv::PointerType::get(
      spirv::StructType::get(spirv::RuntimeArrayType::get(unit, stride), {0}),
      StorageClass::StorageBuffer);
  buffer.addresses.push_back(spirv::AddressOfOp::create(e, type, "pending"));
  Value member = spirv::ConstantOp::getZero(e.getI32Type(), e.getLoc(), e);
  return spirv::AccessChainOp::create(e, buffer.addresses.back(),
                                      ValueRange{member, position});
}

Value Memory::pointerToMatrix(Buffer &buffer, Int index, Type element) {
  Type word = e.getI32Type();
  int64_t bits = buffer.isWide ? 128 : 32, width = storageBits(element);
  return pointerTo(buffer, buffer.isWide ? VectorType::get(4, word) : word,
                   width > bits ? index * (width / bits)
                                : addresses.divide(index, bits / width));
}

static bool movesAtOnce(const Buffer &buffer, unsigned words) {
  return buffer.isWide ? words == 4
                       : words > 1 && buffer.space == Space::Storage;
}

/// The bits to access at once, at element `index + offset` with `count` to go.
unsigned Memory::pieceBits(const Buffer &buffer, Int index, unsigned offset,
                           unsigned elementBits, unsigned count) {
  unsigned aligned = index.value
                         ? std::min<unsigned>(addresses.knownZeros(index),
                                              llvm::countr_zero(offset))
                         : llvm::countr_zero(uint32_t(index.literal + offset));
  unsigned elements =
      std::min(1u << std::min(aligned, 5u), llvm::bit_floor(count));
  unsigned widest =
      buffer.space == Space::Storage || buffer.isWide ? kWidestAccessBits : 64;
  return std::min(elements * elementBits, widest);
}

static SmallVector<Int> wordsOf(Emitter &e, Value value) {
  if (bitWidth(value.getType()) <= 32)
    return {bitsOf(e, value)};
  Value pair =
      spirv::BitcastOp::create(e, VectorType::get(2, e.getI32Type()), value);
  return {{e, spirv::CompositeExtractOp::create(e, pair, int32_t(0))},
          {e, spirv::CompositeExtractOp::create(e, pair, int32_t(1))}};
}

/// `index` counts groups of `count` words.
SmallVector<Int> Memory::loadWords(Buffer &buffer, Int index, unsigned count) {
  buffer.isRead = true;
  SmallVector<Int> words;
  if (buffer.isLong)
    return wordsOf(
        e, spirv::LoadOp::create(e, pointerTo(buffer, e.getI64Type(), index)));
  if (movesAtOnce(buffer, count)) {
    Value vector = spirv::LoadOp::create(
        e, pointerTo(buffer, VectorType::get(count, e.getI32Type()), index));
    for (int32_t i = 0; i < int32_t(count); ++i)
      words.push_back({e, spirv::CompositeExtractOp::create(e, vector, i)});
    return words;
  }
  for (unsigned i = 0; i < count; ++i)
    words.push_back(
        {e, spirv::LoadOp::create(
                e, pointerTo(buffer, e.getI32Type(), index * count + i))});
  return words;
}

static Value toVector(Emitter &e, ArrayRef<Int> words) {
  return spirv::CompositeConstructOp::create(
      e, VectorType::get(words.size(), e.getI32Type()),
      llvm::map_to_vector(words, [](Int word) { return word.value; }));
}

Value joinWords(Emitter &e, Int low, Int high, Type type) {
  return spirv::BitcastOp::create(e, type, toVector(e, {low, high}));
}

void Memory::storeWords(Buffer &buffer, Int index, ArrayRef<Int> words) {
  if (buffer.isLong) {
    spirv::StoreOp::create(e, pointerTo(buffer, e.getI64Type(), index),
                           joinWords(e, words[0], words[1], e.getI64Type()));
    return;
  }
  if (movesAtOnce(buffer, words.size())) {
    Value vector = toVector(e, words);
    spirv::StoreOp::create(e, pointerTo(buffer, vector.getType(), index),
                           vector);
    return;
  }
  for (auto [i, word] : llvm::enumerate(words))
    spirv::StoreOp::create(
        e, pointerTo(buffer, e.getI32Type(), index * words.size() + i),
        word.value);
}

static spirv::Scope scopeOf(const Buffer &buffer) {
  return buffer.space == Space::Storage ? spirv::Scope::Device
                                        : spirv::Scope::Workgroup;
}

Value Memory::updateWord(Buffer &buffer, Int index, StringRef opName,
                         Value operand) {
  buffer.isWritten = true;
  return e
      .create(e.getLoc(), e.getStringAttr(opName),
              {pointerTo(buffer, e.getI32Type(), index), operand},
              e.getI32Type(),
              {{"memory_scope", e.getAttr<spirv::ScopeAttr>(scopeOf(buffer))},
               {"semantics", e.getAttr<spirv::MemorySemanticsAttr>(
                                 spirv::MemorySemantics::None)}})
      ->getResult(0);
}

/// Stores less than a word. `index` counts parts of `width` bits.
void Memory::storePart(Buffer &buffer, Int index, unsigned width, Int part) {
  if (buffer.space == Space::Storage && target.hasNarrowStores(width)) {
    Type unit = e.getIntegerType(width);
    spirv::StoreOp::create(e, pointerTo(buffer, unit, index),
                           spirv::UConvertOp::create(e, unit, part.value));
    return;
  }
  Int word = index / (32 / width), shift = index % (32 / width) * width;
  Int others = ~(Int((1 << width) - 1) << shift);
  if (buffer.space == Space::Private)
    return storeWords(buffer, word,
                      (loadWords(buffer, word, 1)[0] & others) | part << shift);
  updateWord(buffer, word, spirv::AtomicAndOp::getOperationName(),
             emit(e, others));
  updateWord(buffer, word, spirv::AtomicOrOp::getOperationName(),
             (part << shift).value);
}

/// The bits above `width` mean nothing. NVIDIA's driver joins the shifts of two
/// private bytes into one load of 16 bits, even at an odd address.
Int Memory::fieldOf(const Buffer &buffer, Int word, Int offset,
                    unsigned width) {
  if (buffer.space != Space::Private || target.isOpenCL() || offset.is(0))
    return word >> offset;
  return {e, spirv::BitFieldUExtractOp::create(e, word.value, emit(e, offset),
                                               emit(e, Int(width)))};
}

Values Memory::load(Buffer &buffer, Int index, Type element, unsigned count) {
  unsigned width = storageBits(element);
  Values values;
  while (values.size() < count) {
    unsigned done = values.size();
    unsigned piece = pieceBits(buffer, index, done, width, count - done);
    Int at = index + done;
    SmallVector<Int> words =
        loadWords(buffer, addresses.divide(at, std::max(piece, 32u) / width),
                  std::max(piece / 32, 1u));
    if (piece < 32)
      words[0] = fieldOf(buffer, words[0], at % (32 / width) * width, piece);
    for (unsigned bit = 0; bit < piece; bit += width) {
      values.push_back(
          width == 64
              ? joinWords(e, words[bit / 32], words[bit / 32 + 1], element)
              : fromBits(e, fieldOf(buffer, words[bit / 32], bit % 32, width),
                         element));
      if (piece >= 32 && bitWidth(element) == width)
        origins[values.back()] = {words[bit / 32].value, bit % 32};
    }
  }
  return values;
}

/// Null unless `values` are just what one word was taken apart into.
Value Memory::wordLoadedAs(ValueRange values, unsigned width) const {
  Value word = origins.lookup(values.front()).first;
  for (auto [lane, value] : llvm::enumerate(values))
    if (origins.lookup(value) != std::pair(word, unsigned(lane * width)))
      return nullptr;
  return word;
}

/// The bits of an element that may share its word with others.
Int Memory::bitsToPack(Value value, Int index) {
  Int bits = bitsOf(e, value);
  if (storageBits(value.getType()) >= 32 || matchPattern(value, m_Constant()))
    return bits;
  return {e, freeze(e, emit(e, bits), index)};
}

void Memory::store(Buffer &buffer, Int index, ValueRange values) {
  buffer.isWritten = true;
  unsigned width = storageBits(values.front().getType());
  for (unsigned done = 0; done < values.size();) {
    unsigned piece =
        pieceBits(buffer, index, done, width, values.size() - done);
    Int unit = addresses.divide(index + done, piece / width);
    SmallVector<Int> words(std::max(piece / 32, 1u), 0);
    bool isAlone = piece == width && buffer.space == Space::Storage &&
                   target.hasNarrowStores(width);
    for (unsigned bit = 0; bit < piece; bit += width, ++done) {
      if (width < 64) {
        Int part = isAlone ? bitsOf(e, values[done])
                           : bitsToPack(values[done], index + done);
        words[bit / 32] = words[bit / 32] | part << bit % 32;
        continue;
      }
      llvm::copy(wordsOf(e, values[done]), &words[bit / 32]);
    }
    if (piece >= 32 && width < 32)
      for (auto [number, word] : llvm::enumerate(words))
        if (Value whole = wordLoadedAs(
                values.slice(done - (piece - 32 * number) / width, 32 / width),
                width))
          word = {e, whole};
    if (piece < 32)
      storePart(buffer, unit, piece, words[0]);
    else
      storeWords(buffer, unit, words);
  }
}

Values Memory::loadAtByte(Buffer &buffer, Int byte, Type element,
                          unsigned count) {
  unsigned size = storageBits(element) / 8;
  Values bytes = load(buffer, byte, e.getI8Type(), count * size), values;
  for (unsigned first = 0; first < bytes.size(); first += size) {
    Int words[2] = {0, 0};
    for (unsigned i = 0; i < size; ++i)
      words[i / 4] = words[i / 4] | bitsOf(e, bytes[first + i]) << i % 4 * 8;
    values.push_back(size == 8 ? joinWords(e, words[0], words[1], element)
                               : fromBits(e, words[0], element));
  }
  return values;
}

void Memory::storeAtByte(Buffer &buffer, Int byte, ValueRange values) {
  Values bytes;
  for (Value value : values) {
    SmallVector<Int> words = wordsOf(e, value);
    for (unsigned i = 0; i < storageBits(value.getType()) / 8; ++i)
      bytes.push_back(fromBits(e, words[i / 4] >> i % 4 * 8, e.getI8Type()));
  }
  store(buffer, byte, bytes);
}

Value Memory::updateLong(Buffer &buffer, Int index, Type element,
                         function_ref<Value(Value)> change) {
  buffer.isWritten = buffer.isRead = true;
  // A wrong first guess costs one more trip, and no load can be torn.
  Int seen = repeat(
      e, {{e, emit(e, Int(0), e.getI64Type())}, 1},
      [](ArrayRef<Int> state) { return state[1] != 0; },
      [&](ArrayRef<Int> state) -> SmallVector<Int> {
        auto relaxed = spirv::MemorySemantics::None;
        Int changed = bitsOf(e, change(fromBits(e, state[0], element)));
        Int found(e, spirv::AtomicCompareExchangeOp::create(
                         e, pointerTo(buffer, e.getI64Type(), index),
                         scopeOf(buffer), relaxed, relaxed, changed.value,
                         state[0].value));
        return {found, select(found == state[0], 0, 1)};
      })[0];
  return fromBits(e, seen, element);
}

Value Memory::update(Buffer &buffer, Int index, Type element,
                     function_ref<Value(Value)> change) {
  if (buffer.space == Space::Private) {
    Value old = load(buffer, index, element, 1).front();
    store(buffer, index, change(old));
    return old;
  }
  unsigned width = storageBits(element);
  if (width == 64)
    return updateLong(buffer, index, element, change);
  Int word = index / (32 / width), shift = index % (32 / width) * width;
  Int others = ~(Int(llvm::maskTrailingOnes<uint32_t>(width)) << shift);
  buffer.isWritten = true;
  // The state is the word last seen, and whether the swap is still to be done.
  Int seen = repeat(
      e, {loadWords(buffer, word, 1)[0], 1},
      [](ArrayRef<Int> state) { return state[1] != 0; },
      [&](ArrayRef<Int> state) -> SmallVector<Int> {
        Int changed =
            bitsToPack(change(fromBits(e, state[0] >> shift, element)), index);
        auto relaxed = spirv::MemorySemantics::None;
        Int found(e, spirv::AtomicCompareExchangeOp::create(
                         e, pointerTo(buffer, e.getI32Type(), word),
                         scopeOf(buffer), relaxed, relaxed,
                         ((state[0] & others) | changed << shift).value,
                         state[0].value));
        return {found, found ^ state[0]};
      })[0];
  return fromBits(e, seen >> shift, element);
}

} // namespace mlir::spirv_ext
