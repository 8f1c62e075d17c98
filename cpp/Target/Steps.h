// Writes a `spirv_ext.program` as docs/calling-convention.md spells a kernel.

#ifndef SPIRV_EXT_TARGET_STEPS_H
#define SPIRV_EXT_TARGET_STEPS_H

#include "Dialect/Program.h"

namespace mlir::spirv_ext {

namespace json = llvm::json;

/// The name, kind and arguments of a kernel.
json::Object describeSignature(StringRef name, StringRef kind,
                               TypeRange arguments);
json::Value describeConstant(ElementsAttr data);
/// Appends the words of the scalar argument `number`.
void describeWords(unsigned number, Type type, json::Array &parameters);
/// Either list may be null.
void describeReports(json::Object &kernel, ArrayAttr messages,
                     ArrayAttr prints);
/// Marks the arguments that have these numbers.
void describeWritten(json::Object &kernel, ArrayRef<int32_t> numbers);

struct StepContext {
  /// What a description says of a kernel. Its name goes under `nameKey`.
  function_ref<json::Object(StringAttr name, StringRef nameKey)> entryPoint;
  /// Whether the host provides these elements by name.
  function_ref<bool(ElementsAttr)> isWeight;
};

/// The description of `program`, in version 1 if it is a single dispatch.
json::Object describeProgram(ProgramOp program, const StepContext &context);

} // namespace mlir::spirv_ext

#endif
