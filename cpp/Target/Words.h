// A SPIR-V binary as a list of instructions, for the writer and the reader.

#ifndef SPIRV_EXT_TARGET_WORDS_H
#define SPIRV_EXT_TARGET_WORDS_H

#include "Dialect/Dialect.h"
#include "mlir/Target/SPIRV/SPIRVBinaryUtils.h"

namespace mlir::spirv_ext {

using Words = SmallVector<uint32_t, 0>;
using spirv::Opcode;

constexpr Opcode kExecutionModeId = Opcode(331);
constexpr uint32_t kFPFastMathDefault = 6028;
constexpr unsigned kIdBoundWord = 3;
constexpr StringLiteral kLaunchPrefix = "{\"mlir_spirv_ext\":";

/// An OpenCL.std instruction that MLIR lacks passes through MLIR as one of
/// these carriers, with its own number in a Location decoration.
constexpr uint32_t kUnaryCarrier = 23, kBinaryCarrier = 48;
constexpr StringLiteral kCarriedAttr = "location";
constexpr auto kCarriedDecoration = uint32_t(spirv::Decoration::Location);

struct Instruction {
  Opcode opcode;
  ArrayRef<uint32_t> operands;

  /// Whether it has this opcode and at least `size` operands.
  bool is(Opcode other, size_t size = 0) const {
    return opcode == other && operands.size() >= size;
  }
  /// The string that starts at operand `first`.
  StringRef text(size_t first) const {
    ArrayRef<uint32_t> words = operands.drop_front(first);
    StringRef bytes(reinterpret_cast<const char *>(words.data()),
                    words.size() * 4);
    return bytes.take_until([](char c) { return c == 0; });
  }
  void appendTo(Words &words) const {
    words.push_back(spirv::getPrefixedOpcode(operands.size() + 1, opcode));
    words.append(operands.begin(), operands.end());
  }
};

/// The instructions after the header; nothing if one overruns the binary.
inline std::optional<std::vector<Instruction>>
splitInstructions(ArrayRef<uint32_t> binary) {
  std::vector<Instruction> instructions;
  for (auto rest = binary.drop_front(spirv::kHeaderWordCount); !rest.empty();) {
    size_t size = rest.front() >> 16;
    if (size == 0 || size > rest.size())
      return std::nullopt;
    instructions.push_back(
        {Opcode(rest.front() & 0xFFFF), rest.slice(1, size - 1)});
    rest = rest.drop_front(size);
  }
  return instructions;
}

/// Puts in place of `op` one of another name, with the same operands, result
/// and attributes.
inline Operation *rename(Operation *op, StringRef name) {
  OpBuilder builder(op);
  Operation *renamed =
      builder.create(op->getLoc(), builder.getStringAttr(name),
                     op->getOperands(), op->getResultTypes(), op->getAttrs());
  op->replaceAllUsesWith(renamed);
  op->erase();
  return renamed;
}

} // namespace mlir::spirv_ext

#endif
