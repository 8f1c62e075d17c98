#include "Target/DebugInfo.h"

namespace mlir::spirv_ext {

/// Far less than an instruction can hold.
constexpr size_t kLongestName = 4096;
/// The serializer asks for it before it writes lines, which do not need it.
constexpr auto kNeedlessExtension = spirv::Extension::SPV_KHR_non_semantic_info;

DebugInfo::DebugInfo(spirv::ModuleOp module) {
  for (Operation &op : *module.getBody())
    if (auto own = dyn_cast_if_present<ArrayAttr>(op.removeAttr(kDebugAttr));
        own && isa<SymbolOpInterface>(op))
      names[SymbolTable::getSymbolName(&op)] = own;
  if (!isWanted())
    return;
  if (spirv::VerCapExtAttr triple = module.getVceTripleAttr()) {
    auto extensions = llvm::to_vector(triple.getExtensions());
    extensions.push_back(kNeedlessExtension);
    module.setVceTripleAttr(spirv::VerCapExtAttr::get(
        triple.getVersion(), llvm::to_vector(triple.getCapabilities()),
        extensions, module.getContext()));
  }
  module.walk([&](Operation *op) {
    Location loc = UnknownLoc::get(op->getContext());
    auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
    // A line may stand only in a function.
    if (place && op->getParentOfType<spirv::FuncOp>())
      loc = FileLineColLoc::get(
          op->getContext(), "",
          places.try_emplace(place, places.size()).first->second, 0);
    op->setLoc(loc);
  });
}

Words DebugInfo::complete(ArrayRef<uint32_t> binary) const {
  std::vector<Instruction> instructions = *splitInstructions(binary);
  uint32_t nextId = binary[kIdBoundWord];
  Words strings, labels;
  auto add = [](Words &section, Opcode opcode, Words operands, StringRef text) {
    spirv::encodeStringLiteralInto(
        operands, llvm::json::fixUTF8(text.take_front(kLongestName)));
    Instruction{opcode, operands}.appendTo(section);
  };
  DenseMap<StringAttr, uint32_t> files;
  for (Location place : places.keys())
    if (auto [file, isNew] = files.try_emplace(
            cast<FileLineColLoc>(place).getFilename(), nextId);
        isNew)
      add(strings, Opcode::OpString, {nextId++}, file->first);

  DenseMap<uint32_t, ArrayAttr> byId;
  DenseMap<uint32_t, uint32_t> pointees;
  ArrayRef<Attribute> parameters;
  for (const Instruction &instruction : instructions) {
    ArrayRef<uint32_t> operands = instruction.operands;
    if (instruction.is(Opcode::OpName) && names.contains(instruction.text(1)))
      byId[operands[0]] = names.at(instruction.text(1));
    if (instruction.is(Opcode::OpTypePointer))
      pointees[operands[0]] = operands[2];
    ArrayAttr own = operands.size() > 1 ? byId.lookup(operands[1]) : nullptr;
    if (instruction.is(Opcode::OpVariable) && own)
      for (auto [member, name] :
           llvm::enumerate(own.getAsValueRange<StringAttr>()))
        add(labels, Opcode::OpMemberName,
            {pointees[operands[0]], uint32_t(member)}, name);
    if (instruction.is(Opcode::OpFunction))
      parameters = own ? own.getValue() : ArrayRef<Attribute>();
    if (instruction.is(Opcode::OpFunctionParameter) && !parameters.empty())
      add(labels, Opcode::OpName, {operands[1]},
          cast<StringAttr>(parameters.consume_front()));
  }

  Words words(binary.take_front(spirv::kHeaderWordCount));
  words[kIdBoundWord] = nextId;
  for (const Instruction &instruction : instructions) {
    // The serializer's one string is the name of its one file.
    if (instruction.is(Opcode::OpString)) {
      words.append(strings);
      words.append(labels);
    } else if (instruction.is(Opcode::OpLine)) {
      auto place =
          cast<FileLineColLoc>(places.begin()[instruction.operands[1]].first);
      Instruction{
          Opcode::OpLine,
          {files.at(place.getFilename()), place.getLine(), place.getColumn()}}
          .appendTo(words);
    } else if (!instruction.is(Opcode::OpExtension) ||
               instruction.text(0) != stringifyExtension(kNeedlessExtension)) {
      instruction.appendTo(words);
    }
  }
  return words;
}

} // namespace mlir::spirv_ext
