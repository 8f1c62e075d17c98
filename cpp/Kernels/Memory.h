// A kernel's buffers, seen as 32-bit words. Every access is as wide as its
// known alignment allows, and no store disturbs a neighbouring element.

#ifndef SPIRV_EXT_KERNELS_MEMORY_H
#define SPIRV_EXT_KERNELS_MEMORY_H

#include "Kernels/Addresses.h"
#include "Target/Spaces.h"
#include "Target/Target.h"

#include <deque>

namespace mlir::spirv_ext {

/// The global variables of all kernels. Kernels share those that are alike, so
/// that a large module has few.
class Globals {
public:
  explicit Globals(gpu::GPUModuleOp module) : symbols(module) {}

  FlatSymbolRefAttr get(Type pointer, ArrayRef<NamedAttribute> decorations,
                        StringRef name, bool mayReuse = true);

private:
  SymbolTable symbols;
  DenseMap<std::pair<Type, Attribute>, FlatSymbolRefAttr> reusable;
};

/// The i64 or f64 with these words; it needs no 64-bit integer arithmetic.
Value joinWords(Emitter &emitter, Int low, Int high, Type type);

struct Buffer {
  Space space;
  /// Of a storage buffer.
  unsigned binding = 0;
  /// Of any other.
  unsigned words = 0;
  /// An OpenCL argument, or a private variable.
  Value pointer = nullptr;
  bool isWritten = false;
  /// Workgroup memory that is an array of four words, and stored only in those.
  bool isWide = false;
  /// Workgroup memory that is an array of i64, for its atomics.
  bool isLong = false;
  bool isRead = false;
  /// That of its argument, for debuggers.
  std::string name = "";
  /// They learn their variable once the buffer's decorations are known.
  SmallVector<spirv::AddressOfOp> addresses = {};
};

class Memory {
public:
  Memory(Emitter &emitter, const Target &target, bool isGenerated)
      : addresses(isGenerated), e(emitter), target(target),
        isGenerated(isGenerated) {}

  Buffer &add(Buffer buffer);
  std::deque<Buffer> &buffers() { return allBuffers; }

  /// `index` counts elements of type `element` from the start of the buffer.
  Values load(Buffer &buffer, Int index, Type element, unsigned count);
  void store(Buffer &buffer, Int index, ValueRange values);
  /// The same for elements of several bytes that start at any byte.
  Values loadAtByte(Buffer &buffer, Int byte, Type element, unsigned count);
  void storeAtByte(Buffer &buffer, Int byte, ValueRange values);
  /// Atomically replaces an element by `change` of it; returns what it was.
  Value update(Buffer &buffer, Int index, Type element,
               function_ref<Value(Value)> change);
  /// The same for an i32, with the SPIR-V instruction `opName`.
  Value updateWord(Buffer &buffer, Int index, StringRef opName, Value operand);

  /// For a cooperative matrix that starts at element `index`.
  Value pointerToMatrix(Buffer &buffer, Int index, Type element);

  /// Declares the variables. `mayAlias` says that two arguments may be one
  /// array; `isCoherent`, that threads read what others wrote.
  void declare(Globals &globals, bool mayAlias, bool isCoherent);

  Addresses addresses;

private:
  Value updateLong(Buffer &buffer, Int index, Type element,
                   function_ref<Value(Value)> change);
  Value pointerTo(Buffer &buffer, Type unit, Int index);
  unsigned pieceBits(const Buffer &buffer, Int index, unsigned offset,
                     unsigned elementBits, unsigned count);
  SmallVector<Int> loadWords(Buffer &buffer, Int index, unsigned count);
  void storeWords(Buffer &buffer, Int index, ArrayRef<Int> words);
  Value wordLoadedAs(ValueRange values, unsigned width) const;
  void storePart(Buffer &buffer, Int index, unsigned width, Int part);
  Int bitsToPack(Value value, Int index);
  Int fieldOf(const Buffer &buffer, Int word, Int offset, unsigned width);

  Emitter &e;
  const Target &target;
  bool isGenerated;
  std::deque<Buffer> allBuffers;
  /// The word that each loaded value came from, and its place in that.
  DenseMap<Value, std::pair<Value, unsigned>> origins;
};

} // namespace mlir::spirv_ext

#endif
