#include "Dialect/FloatControls.h"
#include "Target/Binary.h"
#include "Target/Words.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/SPIRV/Deserialization.h"

#include <map>
#include <set>

namespace mlir::spirv_ext {

static const OpenCLInstruction *findAdded(uint32_t number) {
  for (const OpenCLInstruction &instruction : addedOpenCLInstructions())
    if (instruction.number == number)
      return &instruction;
  return nullptr;
}

template <typename Attr, typename Mask = decltype(Attr().getValue())>
static bool hasUnknownBits(NamedAttribute attribute,
                           std::optional<Mask> (*symbolize)(uint32_t)) {
  auto mask = dyn_cast<Attr>(attribute.getValue());
  return mask && !symbolize(uint32_t(mask.getValue()));
}

/// The deserializer takes any bits in these masks, and the printer then aborts.
static LogicalResult checkMasks(Operation *op) {
  using namespace spirv;
  for (NamedAttribute each : op->getAttrDictionary())
    if (hasUnknownBits<SelectionControlAttr>(each, symbolizeSelectionControl) ||
        hasUnknownBits<LoopControlAttr>(each, symbolizeLoopControl) ||
        hasUnknownBits<FunctionControlAttr>(each, symbolizeFunctionControl) ||
        hasUnknownBits<MemoryAccessAttr>(each, symbolizeMemoryAccess) ||
        hasUnknownBits<MemorySemanticsAttr>(each, symbolizeMemorySemantics))
      return emitError(op->getLoc())
             << "unknown bits in the mask " << each.getName() << " of "
             << op->getName();
  return success();
}

namespace {
/// Takes our additions out of a binary, and puts them back into its module.
class Reader {
public:
  explicit Reader(Location loc) : loc(loc), builder(loc.getContext()) {}

  Words strip(ArrayRef<uint32_t> header, ArrayRef<Instruction> instructions) {
    Words body, marks;
    bool inDescription = false;
    for (const Instruction &instruction : instructions) {
      inDescription =
          instruction.is(Opcode::OpString, 2) &&
          (inDescription || instruction.text(1).starts_with(kLaunchPrefix));
      if (inDescription)
        description += instruction.text(1);
      if (inDescription || take(instruction))
        continue;
      instruction.appendTo(body);

      ArrayRef<uint32_t> operands = instruction.operands;
      if (!instruction.is(Opcode::OpExtInst, 4) || operands[2] != openCLSetId)
        continue;
      if (const OpenCLInstruction *added = findAdded(operands[3])) {
        body[body.size() - operands.size() + 3] =
            added->isBinary ? kBinaryCarrier : kUnaryCarrier;
        Instruction{Opcode::OpDecorate,
                    {operands[1], kCarriedDecoration, added->number}}
            .appendTo(marks);
      }
    }
    // The deserializer takes decorations anywhere ahead of their targets.
    return llvm::to_vector<0>(
        llvm::concat<const uint32_t>(header, ArrayRef(marks), ArrayRef(body)));
  }

  LogicalResult restore(spirv::ModuleOp module) {
    if (!description.empty())
      module->setAttr(kLaunchAttr, builder.getStringAttr(description));
    if (!requirements.empty())
      module->setAttr(kRequiresAttr,
                      builder.getArrayAttr(requirements.getArrayRef()));
    WalkResult walk = module.walk([&](Operation *op) -> WalkResult {
      if (failed(checkMasks(op)) || failed(restoreMode(op)))
        return failure();
      if (isa<spirv::CLFAbsOp, spirv::CLPowOp>(op))
        if (auto number =
                dyn_cast_if_present<IntegerAttr>(op->removeAttr(kCarriedAttr)))
          if (const OpenCLInstruction *added = findAdded(number.getInt()))
            rename(op, added->opName);
      return success();
    });
    return failure(walk.wasInterrupted() || failed(restoreDefaults(module)));
  }

private:
  /// Notes what `instruction` says, and returns whether it is one of ours.
  bool take(const Instruction &instruction) {
    ArrayRef<uint32_t> operands = instruction.operands;
    MLIRContext *context = loc.getContext();
    if (instruction.is(Opcode::OpCapability, 1))
      if (auto capability = symbolizeCapability(operands[0])) {
        requirements.insert(CapabilityAttr::get(context, *capability));
        return true;
      }
    if (instruction.is(Opcode::OpExtension))
      if (auto extension = symbolizeExtension(instruction.text(0))) {
        requirements.insert(ExtensionAttr::get(context, *extension));
        return true;
      }
    if (instruction.is(kExecutionModeId, 4) &&
        operands[1] == kFPFastMathDefault) {
      defaults.push_back(operands);
      return true;
    }
    if (instruction.is(Opcode::OpExtInstImport, 2) &&
        instruction.text(1) == "OpenCL.std")
      openCLSetId = operands[0];
    if (instruction.is(Opcode::OpEntryPoint, 3))
      entryNames[operands[1]] = instruction.text(2);
    if (instruction.is(Opcode::OpTypeFloat) && operands.size() == 2)
      floatWidths[operands[0]] = operands[1];
    if (instruction.is(Opcode::OpTypeInt, 2) && operands[1] == 32)
      wordTypes.insert(operands[0]);
    if (instruction.is(Opcode::OpConstant, 3) && wordTypes.count(operands[0]))
      masks[operands[1]] = operands[2];
    if (instruction.is(Opcode::OpConstantNull, 2) &&
        wordTypes.count(operands[0]))
      masks[operands[1]] = 0;
    return false;
  }

  FailureOr<FastMathMode> toMode(uint32_t mask) {
    if (std::optional<FastMathMode> mode = symbolizeFastMathMode(mask))
      return *mode;
    return emitError(loc) << "unknown bits in the fast-math mask 0x"
                          << llvm::utohexstr(mask);
  }

  LogicalResult restoreMode(Operation *op) {
    auto stock = op->getAttrOfType<spirv::FPFastMathModeAttr>(kStockModeAttr);
    if (!stock)
      return success();
    FailureOr<FastMathMode> mode = toMode(uint32_t(stock.getValue()));
    if (failed(mode))
      return failure();
    // A module without the extension reads as it does in stock MLIR.
    if (requirements.empty() && spirv::symbolizeFPFastMathMode(uint32_t(*mode)))
      return success();
    op->removeAttr(kStockModeAttr);
    op->setAttr(kModeAttr, FastMathModeAttr::get(op->getContext(), *mode));
    return success();
  }

  LogicalResult restoreDefaults(spirv::ModuleOp module) {
    CallTree tree(module);
    llvm::MapVector<Operation *, SmallVector<Attribute>> lists;
    for (ArrayRef<uint32_t> operands : defaults) {
      spirv::FuncOp function = tree.lookup(entryNames[operands[0]]);
      uint32_t width = floatWidths[operands[2]];
      Type type = width == 16   ? builder.getF16Type()
                  : width == 32 ? builder.getF32Type()
                  : width == 64 ? builder.getF64Type()
                                : Type();
      if (!function || !type || !masks.count(operands[3]))
        return emitError(loc,
                         "FPFastMathDefault needs an entry point, a scalar "
                         "float type and a 32-bit integer constant");
      FailureOr<FastMathMode> mode = toMode(masks[operands[3]]);
      if (failed(mode))
        return failure();
      lists[function].push_back(
          FastMathDefaultAttr::get(loc.getContext(), type, *mode));
    }
    for (auto &[function, list] : lists)
      function->setAttr(kDefaultsAttr, builder.getArrayAttr(list));
    return success();
  }

  Location loc;
  Builder builder;
  std::string description;
  SetVector<Attribute> requirements;
  SmallVector<ArrayRef<uint32_t>> defaults;
  std::optional<uint32_t> openCLSetId;
  // Any word can be an id here, and DenseMap reserves two.
  std::map<uint32_t, StringRef> entryNames;
  std::map<uint32_t, uint32_t> floatWidths, masks;
  std::set<uint32_t> wordTypes;
};
} // namespace

OwningOpRef<spirv::ModuleOp> readBinary(StringRef bytes, Location loc) {
  auto refuse = [&](StringRef why) {
    emitError(loc, why);
    return nullptr;
  };
  if (bytes.size() % 4 != 0 || bytes.size() < 4 * spirv::kHeaderWordCount)
    return refuse("not a SPIR-V binary: it is not a header and whole words");
  Words binary(bytes.size() / 4);
  std::memcpy(binary.data(), bytes.data(), bytes.size());
  if (binary.front() != spirv::kMagicNumber)
    return refuse("not a SPIR-V binary: wrong magic number");
  std::optional<std::vector<Instruction>> instructions =
      splitInstructions(binary);
  if (!instructions)
    return refuse("the SPIR-V binary is cut short, or an instruction has a "
                  "wrong length");

  loc.getContext()->loadDialect<SpirvExtDialect>();
  Reader reader(loc);
  Words stock = reader.strip(
      ArrayRef(binary).take_front(spirv::kHeaderWordCount), *instructions);
  size_t size = stock.size();
  // The deserializer looks for the end of a string without a bound.
  stock.push_back(0);
  OwningOpRef<spirv::ModuleOp> module =
      spirv::deserialize(ArrayRef(stock).take_front(size), loc.getContext());
  if (!module || failed(reader.restore(*module)) || failed(verify(*module)))
    return nullptr;
  return module;
}

} // namespace mlir::spirv_ext
