#include "Target/SingleDispatch.h"

#include "Support/Holds.h"

namespace mlir::spirv_ext {

/// Small devices bind 16, and the parameters may need one.
constexpr size_t kMaxBuffers = 15;

/// The arguments, the results and the constants.
static llvm::SetVector<Value> buffersOf(ProgramOp program) {
  Block &steps = *program.getBody();
  llvm::SetVector<Value> buffers;
  for (Value argument : steps.getArguments())
    if (isa<MemRefType>(argument.getType()))
      buffers.insert(argument);
  buffers.insert_range(cast<ReturnOp>(steps.getTerminator()).getBuffers());
  for (DataOp data : steps.getOps<DataOp>())
    buffers.insert(data);
  return buffers;
}

bool isHostFunction(ProgramOp program) {
  return program->hasAttr(kChangedNote) || holds(program, [](Operation *op) {
           return op->hasAttr(kLaunchedNote);
         });
}

bool isSingleDispatch(ProgramOp program) {
  return llvm::hasSingleElement(program.getOps<DispatchOp>()) &&
         !isHostFunction(program) &&
         llvm::all_of(*program.getBody(),
                      llvm::IsaPred<DispatchOp, DataOp, SizeOp, CheckOp,
                                    memref::DimOp, memref::AllocOp,
                                    arith::ConstantOp, arith::IndexCastOp,
                                    arith::IndexCastUIOp, ReturnOp>) &&
         buffersOf(program).size() <= kMaxBuffers;
}

void bindSingleDispatch(ProgramOp program, SymbolTable &kernels) {
  if (!isSingleDispatch(program))
    return;
  DispatchOp dispatch = *program.getOps<DispatchOp>().begin();
  auto kernel =
      kernels.lookup<gpu::GPUFuncOp>(dispatch.getCallee().getLeafReference());
  llvm::SetVector<Value> arguments = buffersOf(program);
  arguments.insert_range(dispatch.getArguments());

  Block &body = kernel.front();
  DenseMap<Value, Value> inKernel;
  for (auto [number, argument] : llvm::enumerate(arguments)) {
    Type type = argument.getType();
    if (isa<MemRefType>(type))
      type = MemRefType::get(ShapedType::kDynamic, getElementTypeOrSelf(type));
    inKernel[argument] = body.insertArgument(
        number, type,
        isa<BlockArgument>(argument) ? argument.getLoc() : kernel.getLoc());
  }
  for (auto [number, given] : llvm::enumerate(dispatch.getArguments()))
    body.getArgument(arguments.size() + number)
        .replaceAllUsesWith(inKernel.at(given));
  body.eraseArguments(arguments.size(), dispatch.getArguments().size());
  kernel.setFunctionType(FunctionType::get(
      kernel.getContext(),
      ValueRange(body.getArguments().take_front(arguments.size())).getTypes(),
      {}));

  kernels.remove(kernel);
  kernel.setName(program.getName());
  dispatch.setCalleeAttr(
      SymbolRefAttr::get(dispatch.getCallee().getRootReference(),
                         FlatSymbolRefAttr::get(kernels.insert(kernel))));
  dispatch.getArgumentsMutable().assign(arguments.getArrayRef());
}

} // namespace mlir::spirv_ext
