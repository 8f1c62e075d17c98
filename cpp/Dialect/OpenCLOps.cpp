#include "Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "Dialect/OpenCLOps.h.inc"
#define GET_OP_CLASSES
#include "Dialect/OpenCLOps.cpp.inc"

namespace mlir::spirv_ext {

namespace {
template <typename... Ops>
struct OpList {
  static void addTo(MLIRContext *context, spirv::SPIRVDialect *dialect) {
    // A context can receive the same extension from several registries.
    ((RegisteredOperationName::lookup(Ops::getOperationName(), context)
          ? void()
          : RegisteredOperationName::insert<Ops>(*dialect)),
     ...);
  }

  static constexpr OpenCLInstruction kInstructions[] = {
      {Ops::getOperationName(), Ops::kInstruction,
       !Ops::template hasTrait<OpTrait::OneOperand>()}...};
};

using OpenCLOps = OpList<
#define GET_OP_LIST
#include "Dialect/OpenCLOps.cpp.inc"
    >;
} // namespace

ArrayRef<OpenCLInstruction> addedOpenCLInstructions() {
  return OpenCLOps::kInstructions;
}

void registerDialect(DialectRegistry &registry) {
  registry.insert<SpirvExtDialect>();
  registry.addExtension(&OpenCLOps::addTo);
}

} // namespace mlir::spirv_ext
