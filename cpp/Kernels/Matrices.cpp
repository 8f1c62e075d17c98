#include "Kernels/Matrices.h"

#include "Numerics/Formats/NativeHalves.h"

namespace mlir::spirv_ext {

using Matrix = spirv::CooperativeMatrixType;
using Signs = spirv::CooperativeMatrixOperandsKHR;

static Type toSpirv(Type type) {
  using Use = spirv::CooperativeMatrixUseKHR;
  auto matrix = dyn_cast<gpu::MMAMatrixType>(type);
  if (!matrix)
    return type;
  Type element = matrix.getElementType();
  if (element.isInteger())
    element = IntegerType::get(type.getContext(), bitWidth(element));
  return Matrix::get(element, matrix.getShape()[0], matrix.getShape()[1],
                     spirv::Scope::Subgroup,
                     matrix.getOperand() == "AOp"   ? Use::MatrixA
                     : matrix.getOperand() == "BOp" ? Use::MatrixB
                                                    : Use::MatrixAcc);
}

/// A narrow scalar of ours lives in a word, and a matrix takes the real type.
static Value toComponent(Emitter &e, Value scalar, Type type) {
  if (bitWidth(type) >= 32)
    return scalar;
  Int word = bitsOf(e, scalar);
  return type.isInteger() ? spirv::UConvertOp::create(e, type, word.value)
                          : lowHalfOf(word, type);
}

static Value fromComponent(Emitter &e, Value component, Type type) {
  if (bitWidth(type) >= 32)
    return component;
  Int word =
      type.isInteger()
          ? Int(e, spirv::UConvertOp::create(e, e.getI32Type(), component))
          : inBothHalves(e, component);
  return fromBits(e, word, type);
}

static Value lowerElementwise(Emitter &e, gpu::SubgroupMmaElementwiseOp op,
                              Type type) {
  using Kind = gpu::MMAElementwiseOp;
  static const DenseMap<Kind, StringRef> kInstructions = {
      {Kind::ADDF, spirv::FAddOp::getOperationName()},
      {Kind::SUBF, spirv::FSubOp::getOperationName()},
      {Kind::MULF, spirv::FMulOp::getOperationName()},
      {Kind::DIVF, spirv::FDivOp::getOperationName()},
      {Kind::NEGATEF, spirv::FNegateOp::getOperationName()},
      {Kind::EXTF, spirv::FConvertOp::getOperationName()},
      {Kind::ADDI, spirv::IAddOp::getOperationName()},
      {Kind::SUBI, spirv::ISubOp::getOperationName()},
      {Kind::MULI, spirv::IMulOp::getOperationName()},
      {Kind::DIVS, spirv::SDivOp::getOperationName()},
      {Kind::DIVU, spirv::UDivOp::getOperationName()},
      {Kind::NEGATES, spirv::SNegateOp::getOperationName()}};
  StringRef name = kInstructions.lookup(op.getOpType());
  return name.empty() ? Value()
                      : e.create(e.getLoc(), e.getStringAttr(name),
                                 op->getOperands(), type)
                            ->getResult(0);
}

/// The pointer's own type is found once memrefs are buffers.
template <typename Op>
static FailureOr<Values> lowerAccess(Emitter &e, Op op, Value memref,
                                     Matrix type) {
  using Order = spirv::CooperativeMatrixLayoutKHR;
  bool isTransposed = op.getTranspose().value_or(false);
  int64_t bits = bitWidth(type.getElementType());
  int64_t stride = op.getLeadDimension().getSExtValue() *
                   bitWidth(getElementTypeOrSelf(memref.getType()));
  if (auto vector =
          dyn_cast<VectorType>(getElementTypeOrSelf(memref.getType())))
    stride *= vector.getNumElements();
  int64_t alignment = std::clamp<int64_t>(
      bits * (isTransposed ? type.getRows() : type.getColumns()), 32, 128);
  if (stride % alignment != 0)
    return op.emitOpError("needs a leadDimension of a multiple of ")
           << alignment / 8 << " bytes";
  Value pointer =
      PointerOp::create(e,
                        spirv::PointerType::get(
                            e.getI32Type(), spirv::StorageClass::StorageBuffer),
                        memref, op.getIndices());
  Order order = isTransposed ? Order::ColumnMajor : Order::RowMajor;
  Value words = emit(e, Int(stride / 32));
  if (op->getNumResults() != 0)
    return Values{spirv::KHRCooperativeMatrixLoadOp::create(
        e, type, pointer, order, words, nullptr, nullptr)};
  spirv::KHRCooperativeMatrixStoreOp::create(e, pointer, op->getOperand(0),
                                             order, words, nullptr, nullptr);
  return Values();
}

static spirv::CooperativeMatrixOperandsKHRAttr signsOf(Operation *product) {
  Signs signs = Signs::None;
  for (auto [type, sign] :
       llvm::zip(product->getOperandTypes(),
                 std::array{Signs::ASigned, Signs::BSigned}))
    if (cast<gpu::MMAMatrixType>(type).getElementType().isSignedInteger())
      signs = signs | sign | Signs::CSigned | Signs::ResultSigned;
  return signs == Signs::None ? nullptr
                              : spirv::CooperativeMatrixOperandsKHRAttr::get(
                                    product->getContext(), signs);
}

static FailureOr<Values> lower(Emitter &e, Operation *op, Attribute signs) {
  Type type = op->getNumResults() ? op->getResult(0).getType() : Type();
  auto matrix = dyn_cast_if_present<Matrix>(type);
  ValueRange in = op->getOperands();
  if (auto load = dyn_cast<gpu::SubgroupMmaLoadMatrixOp>(op))
    return lowerAccess(e, load, in[0], matrix);
  if (auto store = dyn_cast<gpu::SubgroupMmaStoreMatrixOp>(op))
    return lowerAccess(e, store, in[1], cast<Matrix>(in[0].getType()));
  if (isa<gpu::SubgroupMmaConstantMatrixOp>(op))
    return Values{spirv::CompositeConstructOp::create(
        e, type, toComponent(e, in[0], matrix.getElementType()))};
  if (isa<gpu::SubgroupMmaComputeOp>(op))
    return Values{spirv::KHRCooperativeMatrixMulAddOp::create(
        e, in[0], in[1], in[2],
        cast_if_present<spirv::CooperativeMatrixOperandsKHRAttr>(signs))};
  if (auto elementwise = dyn_cast<gpu::SubgroupMmaElementwiseOp>(op)) {
    if (Value result = lowerElementwise(e, elementwise, type))
      return Values{result};
    return op->emitOpError("has no instruction on cooperative matrices");
  }
  bool inserts = isa<gpu::SubgroupMmaInsertThreadLocalOp>(op);
  std::optional<int64_t> index =
      in.size() == 2u + inserts ? getConstantIntValue(in.back()) : std::nullopt;
  if (!index)
    return op->emitOpError("needs one constant index");
  if (inserts)
    return Values{spirv::CompositeInsertOp::create(
        e, toComponent(e, in[0], matrix.getElementType()), in[1],
        int32_t(*index))};
  return Values{fromComponent(
      e, spirv::CompositeExtractOp::create(e, in[0], int32_t(*index)), type)};
}

LogicalResult lowerMatrices(gpu::GPUFuncOp kernel, const Target &target) {
  SmallVector<std::pair<Operation *, Attribute>> ops;
  kernel.walk([&](Operation *op) {
    if (op->getName().getStringRef().starts_with("gpu.subgroup_mma_"))
      ops.push_back(
          {op, isa<gpu::SubgroupMmaComputeOp>(op) ? signsOf(op) : Attribute()});
  });
  if (ops.empty())
    return success();
  if (!target.hasMatrixUnits())
    return ops.front().first->emitOpError(
        "needs the CooperativeMatrixKHR and VulkanMemoryModel capabilities, "
        "which the target lacks; compile for device.target");
  kernel.walk([](Operation *op) {
    for (Value result : op->getResults())
      result.setType(toSpirv(result.getType()));
    for (Region &region : op->getRegions())
      for (Value argument : region.getArguments())
        argument.setType(toSpirv(argument.getType()));
  });
  Emitter e(kernel);
  for (auto [op, signs] : ops) {
    e.setInsertionPoint(op);
    e.setLoc(op->getLoc());
    FailureOr<Values> lowered = lower(e, op, signs);
    if (failed(lowered))
      return failure();
    e.replace(op, *lowered);
  }
  return success();
}

ArrayAttr describeMatrixProducts(gpu::GPUFuncOp kernel) {
  Builder b(kernel);
  SetVector<Attribute> kinds;
  kernel.walk([&](spirv::KHRCooperativeMatrixMulAddOp op) {
    auto first = cast<Matrix>(op.getA().getType()),
         second = cast<Matrix>(op.getB().getType());
    SmallVector<Attribute> fields;
    for (uint32_t size :
         {first.getRows(), second.getColumns(), first.getColumns()})
      fields.push_back(b.getI32IntegerAttr(size));
    for (auto [type, sign] : llvm::zip_equal(
             op->getOperandTypes(),
             std::array{Signs::ASigned, Signs::BSigned, Signs::CSigned})) {
      Type element = cast<Matrix>(type).getElementType();
      if (element.isInteger() &&
          !bitEnumContainsAll(op.getMatrixOperands().value_or(Signs::None),
                              sign))
        element = b.getIntegerType(bitWidth(element), /*isSigned=*/false);
      fields.push_back(TypeAttr::get(element));
    }
    kinds.insert(b.getArrayAttr(fields));
  });
  return kinds.empty() ? nullptr : b.getArrayAttr(kinds.getArrayRef());
}

} // namespace mlir::spirv_ext
