#include "Dialect/FloatControls.h"
#include "Target/Binary.h"
#include "Target/DebugInfo.h"
#include "Target/Words.h"
#include "mlir/Target/SPIRV/Serialization.h"

namespace mlir::spirv_ext {

/// Restates our per-instruction additions in terms that the serializer accepts.
static void disguiseInstructions(spirv::ModuleOp module) {
  Builder builder(module);
  DenseMap<StringRef, const OpenCLInstruction *> added;
  for (const OpenCLInstruction &instruction : addedOpenCLInstructions())
    added[instruction.opName] = &instruction;
  module.walk([&](Operation *op) {
    op->removeDiscardableAttr(kFlagsAttr);
    // The stock attribute cannot print every mask, but it serializes them all.
    if (Attribute mode = op->removeDiscardableAttr(kModeAttr))
      op->setAttr(
          kStockModeAttr,
          spirv::FPFastMathModeAttr::get(
              op->getContext(),
              spirv::FPFastMathMode(cast<FastMathModeAttr>(mode).getValue())));
    if (auto *instruction = added.lookup(op->getName().getStringRef()))
      rename(op, instruction->isBinary ? spirv::CLPowOp::getOperationName()
                                       : spirv::CLFAbsOp::getOperationName())
          ->setAttr(kCarriedAttr,
                    builder.getI32IntegerAttr(instruction->number));
  });
}

namespace {
/// Adds the module-level instructions to what MLIR serialized.
class Finisher {
public:
  Finisher(spirv::ModuleOp module, ArrayRef<uint32_t> binary)
      : module(module), binary(binary),
        instructions(*splitInstructions(binary)), nextId(binary[kIdBoundWord]) {
  }

  Words run() {
    survey();
    addRequirements();
    addDefaults();
    addLaunchDescription();

    Words words(binary.take_front(spirv::kHeaderWordCount));
    words[kIdBoundWord] = nextId;
    for (const Instruction &instruction : instructions) {
      Opcode opcode = instruction.opcode;
      if (opcode != Opcode::OpCapability)
        words.append(std::exchange(requirements, {}));
      if (!llvm::is_contained({Opcode::OpCapability, Opcode::OpExtension,
                               Opcode::OpExtInstImport, Opcode::OpMemoryModel,
                               Opcode::OpEntryPoint, Opcode::OpExecutionMode},
                              opcode)) {
        words.append(std::exchange(modes, {}));
        // The strings that follow the description would be part of it.
        if (opcode != Opcode::OpString)
          words.append(std::exchange(strings, {}));
      }
      if (opcode == Opcode::OpFunction)
        words.append(std::exchange(typesAndConstants, {}));
      if (isCarrierMark(instruction))
        continue;
      instruction.appendTo(words);
      if (opcode == Opcode::OpExtInst &&
          carried.contains(instruction.operands[1]))
        words[words.size() - instruction.operands.size() + 3] =
            carried[instruction.operands[1]];
    }
    words.append(modes);
    words.append(strings);
    return words;
  }

private:
  bool isCarrierMark(const Instruction &instruction) const {
    return instruction.is(Opcode::OpDecorate, 3) &&
           instruction.operands[1] == kCarriedDecoration &&
           extendedResults.contains(instruction.operands[0]);
  }

  void survey() {
    for (const Instruction &instruction : instructions) {
      ArrayRef<uint32_t> operands = instruction.operands;
      if (instruction.is(Opcode::OpEntryPoint))
        entryIds[instruction.text(2)] = operands[1];
      if (instruction.is(Opcode::OpExtInst))
        extendedResults.insert(operands[1]);
      if (instruction.is(Opcode::OpTypeFloat) && operands.size() == 2)
        floatIds[operands[1]] = operands[0];
      if (instruction.is(Opcode::OpTypeInt) && operands[1] == 32)
        wordTypeId = operands[0];
    }
    for (const Instruction &instruction : instructions)
      if (isCarrierMark(instruction))
        carried[instruction.operands[0]] = instruction.operands[2];
  }

  void addRequirements() {
    auto list = module->getAttrOfType<ArrayAttr>(kRequiresAttr);
    if (!list || list.empty())
      return;
    if (listsFloatControls2(module, kRequiresAttr))
      Instruction{Opcode::OpCapability, {uint32_t(Capability::FloatControls2)}}
          .appendTo(requirements);
    Words name;
    spirv::encodeStringLiteralInto(
        name, stringifyExtension(Extension::SPV_KHR_float_controls2));
    Instruction{Opcode::OpExtension, name}.appendTo(requirements);
  }

  void addDefaults() {
    DenseMap<uint32_t, uint32_t> maskIds;
    for (auto function : module.getOps<spirv::FuncOp>()) {
      auto list = function->getAttrOfType<ArrayAttr>(kDefaultsAttr);
      uint32_t entryId = entryIds.lookup(function.getName());
      if (!list || !entryId)
        continue;
      for (auto entry : list.getAsRange<FastMathDefaultAttr>()) {
        uint32_t width = entry.getFloatType().getIntOrFloatBitWidth();
        auto mask = uint32_t(entry.getMode());
        uint32_t &typeId = floatIds[width], &maskId = maskIds[mask];
        if (!typeId)
          Instruction{Opcode::OpTypeFloat, {typeId = nextId++, width}}.appendTo(
              typesAndConstants);
        if (!wordTypeId)
          Instruction{Opcode::OpTypeInt, {wordTypeId = nextId++, 32, 0}}
              .appendTo(typesAndConstants);
        if (!maskId)
          Instruction{Opcode::OpConstant, {wordTypeId, maskId = nextId++, mask}}
              .appendTo(typesAndConstants);
        Instruction{kExecutionModeId,
                    {entryId, kFPFastMathDefault, typeId, maskId}}
            .appendTo(modes);
      }
    }
  }

  void addLaunchDescription() {
    auto description = module->getAttrOfType<StringAttr>(kLaunchAttr);
    StringRef rest = description ? description.getValue() : "";
    while (!rest.empty()) {
      // MLIR cuts a longer literal short. Each piece ends between two UTF-8
      // characters.
      size_t size = std::min<size_t>(rest.size(), 4 * 65000);
      for (int i = 0;
           i < 3 && size < rest.size() && (rest[size] & 0xC0) == 0x80; ++i)
        --size;
      Words operands = {nextId++};
      spirv::encodeStringLiteralInto(operands, rest.take_front(size));
      Instruction{Opcode::OpString, operands}.appendTo(strings);
      rest = rest.drop_front(size);
    }
  }

  spirv::ModuleOp module;
  ArrayRef<uint32_t> binary;
  std::vector<Instruction> instructions;
  uint32_t nextId, wordTypeId = 0;
  llvm::StringMap<uint32_t> entryIds;
  DenseMap<uint32_t, uint32_t> floatIds, carried;
  DenseSet<uint32_t> extendedResults;
  Words requirements, modes, strings, typesAndConstants;
};
} // namespace

FailureOr<std::string> writeBinary(Operation *root) {
  SmallVector<spirv::ModuleOp> modules;
  root->walk<WalkOrder::PreOrder>([&](spirv::ModuleOp module) {
    modules.push_back(module);
    return WalkResult::skip();
  });
  if (modules.size() != 1)
    return root->emitError()
           << "expected one 'spirv.module', found " << modules.size();

  spirv::ModuleOp module = modules.front();
  disguiseInstructions(module);
  DebugInfo debug(module);
  spirv::SerializationOptions options;
  options.emitDebugInfo = debug.isWanted();
  Words stock;
  if (failed(spirv::serialize(module, stock, options)))
    return failure();
  if (!splitInstructions(stock))
    return module.emitError("an instruction exceeds 65,535 words");
  if (debug.isWanted())
    stock = debug.complete(stock);
  Words words = Finisher(module, stock).run();
  return std::string(reinterpret_cast<const char *>(words.data()),
                     words.size() * 4);
}

} // namespace mlir::spirv_ext
