#include "Tools/WeightStream.h"

#include "Dialect/Dialect.h"
#include "Tools/Commands.h"
#include "Tools/Crashes.h"
#include "Tools/Files.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <sys/mman.h>
#include <unistd.h>

namespace mlir::spirv_ext {

llvm::StringSet<> findUnsignedBlobs(ModuleOp source) {
  llvm::StringSet<> names;
  source.walk([&](Operation *op) {
    if (op->getNumOperands())
      return;
    for (NamedAttribute attribute : op->getAttrDictionary())
      if (auto blob = dyn_cast<DenseResourceElementsAttr>(attribute.getValue()))
        if (Type type = blob.getElementType();
            type.isUnsignedInteger() && !type.isInteger(1))
          names.insert(blob.getRawHandle().getKey());
  });
  return names;
}

LogicalResult writeWeights(ModuleOp module,
                           const llvm::StringSet<> &unsignedBlobs,
                           int descriptor) {
  auto weights = module->getAttrOfType<ArrayAttr>(kWeightsAttr);
  if (!weights)
    return success();
  return writeDescriptor(descriptor, "<weights>", [&](raw_ostream &stream) {
    llvm::support::endian::Writer numbers(stream, llvm::endianness::little);
    for (auto weight : weights.getAsRange<DenseResourceElementsAttr>()) {
      StringRef name = weight.getRawHandle().getKey();
      StringRef bytes(weight.getData().data(), weight.getData().size());
      numbers.write<uint64_t>(bytes.size());
      numbers.write<uint32_t>(name.size());
      numbers.write<uint32_t>(unsignedBlobs.contains(name));
      for (StringRef piece : {name, bytes})
        (stream << piece).write_zeros(-piece.size() % 16);
    }
  });
}

LogicalResult saveThroughPython(ModuleOp module,
                                const llvm::StringSet<> &unsignedBlobs,
                                StringRef binary, const std::string &path,
                                StringRef command) {
  // pip has put the right interpreter into the first line of this script.
  StringRef scriptName = "spirv-ext-translate";
  std::string executable = llvm::sys::fs::getMainExecutable("", nullptr);
  llvm::ErrorOr<std::string> script = llvm::sys::findProgramByName(
      scriptName, {llvm::sys::path::parent_path(executable),
                   llvm::sys::path::parent_path(command)});
  if (!script)
    script = llvm::sys::findProgramByName(scriptName);
  if (!script) {
    printError("error: cannot save the weights without " + scriptName +
               ": reinstall mlir-spirv-ext\n");
    return failure();
  }

  // In this order, placing one file cannot replace the other.
  int binaryFile = memfd_create("binary", 0);
  if (failed(writeDescriptor(dup(binaryFile), "<binary>",
                             [&](raw_ostream &stream) { stream << binary; })))
    return failure();
  lseek(binaryFile, 0, SEEK_SET);
  dup2(binaryFile, STDIN_FILENO);
  dup2(memfd_create("weights", 0), kWeightsDescriptor);
  if (failed(writeWeights(module, unsignedBlobs, dup(kWeightsDescriptor))))
    return failure();
  execl(script->c_str(), script->c_str(), "--private-job=save",
        path == "-" ? "/dev/stdout" : path.c_str(), nullptr);
  printError("error: cannot run " + *script + ": " +
             llvm::errnoAsErrorCode().message() + "\n");
  return failure();
}

} // namespace mlir::spirv_ext
