#include "Conversion/Conversion.h"
#include "Emit/Emitter.h"
#include "Emit/ToArith.h"
#include "Input/Normalize/Normalize.h"
#include "Numerics/EmulateFloats.h"
#include "Numerics/Expansions.h"
#include "Support/Holds.h"
#include "Support/Passes.h"
#include "mlir/Conversion/ArithToSPIRV/ArithToSPIRV.h"
#include "mlir/Conversion/ComplexToSPIRV/ComplexToSPIRV.h"
#include "mlir/Conversion/ControlFlowToSPIRV/ControlFlowToSPIRV.h"
#include "mlir/Conversion/FuncToSPIRV/FuncToSPIRV.h"
#include "mlir/Conversion/GPUToSPIRV/GPUToSPIRV.h"
#include "mlir/Conversion/IndexToSPIRV/IndexToSPIRV.h"
#include "mlir/Conversion/MemRefToSPIRV/MemRefToSPIRV.h"
#include "mlir/Conversion/SCFToSPIRV/SCFToSPIRV.h"
#include "mlir/Conversion/UBToSPIRV/UBToSPIRV.h"
#include "mlir/Conversion/VectorToSPIRV/VectorToSPIRV.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_CONVERTTOSPIRV
#include "Support/Passes.h.inc"

static constexpr StringLiteral kDialects[] = {
    "arith",  "cf",  "complex",   "func",   "gpu", "index", "math",
    "memref", "scf", "spirv_ext", "tensor", "ub",  "vector"};

static void populateUpstream(StringRef dialect,
                             const SPIRVTypeConverter &converter,
                             ScfToSPIRVContext &loops,
                             RewritePatternSet &patterns) {
  if (dialect == "arith")
    arith::populateArithToSPIRVPatterns(converter, patterns);
  if (dialect == "cf")
    cf::populateControlFlowToSPIRVPatterns(converter, patterns);
  if (dialect == "complex")
    populateComplexToSPIRVPatterns(converter, patterns);
  if (dialect == "func") {
    populateFuncToSPIRVPatterns(converter, patterns);
    populateBuiltinFuncToSPIRVPatterns(converter, patterns);
  }
  if (dialect == "gpu") {
    populateGPUToSPIRVPatterns(converter, patterns);
    populateGpuWMMAToSPIRVCoopMatrixKHRConversionPatterns(converter, patterns);
  }
  if (dialect == "index")
    index::populateIndexToSPIRVPatterns(converter, patterns);
  if (dialect == "memref")
    populateMemRefToSPIRVPatterns(converter, patterns);
  if (dialect == "scf")
    populateSCFToSPIRVPatterns(converter, loops, patterns);
  if (dialect == "ub")
    ub::populateUBToSPIRVConversionPatterns(converter, patterns);
  if (dialect == "vector")
    populateVectorToSPIRVPatterns(converter, patterns);
}

/// The first type of `op`, or of an argument of its blocks, that passes `test`.
static Type findType(Operation *op, function_ref<bool(Type)> test) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      llvm::append_range(types, block.getArgumentTypes());
  if (auto function = dyn_cast<FunctionOpInterface>(op))
    llvm::append_range(types,
                       llvm::concat<const Type>(function.getArgumentTypes(),
                                                function.getResultTypes()));
  auto *found = llvm::find_if(types, test);
  return found == types.end() ? Type() : *found;
}

namespace {
/// Converts the ops that share one target.
class Converter {
public:
  Converter(const Target &target, const ConversionOptions &options)
      : target(target), options(options), types(target, options) {}

  LogicalResult run(SmallVector<Operation *> units) {
    llvm::erase_if(units, [&](Operation *unit) { return isLeftAlone(unit); });
    if (units.empty())
      return success();
    for (Operation *&unit : units)
      if (failed(prepare(unit)))
        return failure();

    MLIRContext *context = units.front()->getContext();
    RewritePatternSet patterns(context);
    ScfToSPIRVContext loops;
    std::unique_ptr<SPIRVConversionTarget> legal =
        SPIRVConversionTarget::get(target.attr());
    legal->addLegalOp<UnrealizedConversionCastOp>();
    // What an op expands into is converted, whatever its dialect.
    for (StringRef dialect : kDialects) {
      populateUpstream(dialect, types, loops, patterns);
      populatePatterns(dialect, types, patterns);
      legal->addDynamicallyLegalDialect(
          [&](Operation *op) { return kept.contains(op); }, dialect);
    }
    // Stock folders change or abort on some small-float constants, but the ops
    // that have no pattern only move values.
    ConversionConfig config;
    config.foldingMode = DialectConversionFoldingMode::AfterPatterns;
    return applyPartialConversion(units, *legal, std::move(patterns), config);
  }

private:
  bool converts(StringRef dialect) const {
    return options.dialects.empty() || isWholeModule ||
           llvm::is_contained(options.dialects, dialect);
  }

  bool isInPipeline() const { return options.isInPipeline; }

  bool holdsStoredFloat(Operation *op) const {
    return bool(
        findType(op, [&](Type type) { return types.isStoredAsInteger(type); }));
  }

  /// Host code, and under the option, code with floats that the target lacks.
  bool isLeftAlone(Operation *unit) const {
    return holds(unit, [&](Operation *op) {
      return isa<gpu::LaunchFuncOp>(op) ||
             (!options.emulateFloats && holdsStoredFloat(op));
    });
  }

  /// Whether upstream's pattern for `op` would be wrong, or abort, and only an
  /// earlier stage knows better.
  bool needsPipeline(Operation *op) const {
    if (isa<arith::BitcastOp>(op) &&
        types.convertType(op->getOperand(0).getType()) ==
            types.convertType(op->getResult(0).getType()))
      return false;
    if (op->hasTrait<OpTrait::Elementwise>())
      return !isa<arith::SelectOp>(op) &&
             llvm::any_of(op->getOperandTypes(),
                          llvm::IsaPred<TensorType, BaseMemRefType>);
    bool isWidened = bool(findType(op, [&](Type type) {
      Type element = getElementTypeOrSelf(getElementTypeOrSelf(type));
      return types.isStoredAsInteger(element) ||
             (element.isInteger() && !types.isNativeInteger(bitWidth(element)));
    }));
    if (isa<gpu::AllReduceOp, gpu::SubgroupReduceOp>(op)) {
      auto kind = op->getAttrOfType<gpu::AllReduceOperationAttr>("op");
      return isWidened ||
             (kind && stringifyEnum(kind.getValue()).ends_with("f"));
    }
    if (isa<memref::AtomicRMWOp>(op))
      return bitWidth(op->getResult(0).getType()) < 32;
    if (auto store = dyn_cast<vector::StoreOp>(op))
      isWidened |= store.getVectorType().getElementType().isIndex();
    return isWidened && isa<vector::LoadOp, vector::StoreOp>(op);
  }

  /// Upstream's patterns for these read junk bits, or lose NaN and signs.
  LogicalResult restateInArith(Operation *unit) const {
    WalkResult walk = unit->walk([&](Operation *op) -> WalkResult {
      StringRef dialect = op->getName().getDialectNamespace();
      if (auto reduction = dyn_cast<vector::ReductionOp>(op);
          reduction && converts(dialect))
        return unrollReduction(reduction);
      if (dialect == "index" && converts(dialect))
        rewriteIndexOp(op);
      return success();
    });
    return failure(walk.wasInterrupted());
  }

  /// Upstream converts only the ops that pair and part complex numbers.
  static LogicalResult expandComplexIn(Operation *unit) {
    return failure(
        unit->walk<WalkOrder::PreOrder>([](FunctionOpInterface function) {
              return function.isExternal() || succeeded(expandComplex(function))
                         ? WalkResult::skip()
                         : WalkResult::interrupt();
            })
            .wasInterrupted());
  }

  LogicalResult expandFloats(Operation *unit) const {
    // Without `math`, each of the user's `arith` ops is one instruction.
    DenseSet<Operation *> plain;
    if (converts("math"))
      expandHalves(unit, target.isOpenCL());
    else
      unit->walk([&](Operation *op) {
        if (!isa<vector::ReductionOp>(op) &&
            op->getName().getDialectNamespace() != "index")
          plain.insert(op);
      });
    // The f64 expansions compute in i64.
    bool hasInt64 = isInPipeline() || target.allows(spirv::Capability::Int64);
    auto skips = [&](Operation *op) {
      return kept.contains(op) || plain.contains(op) ||
             (!hasInt64 && op->getNumOperands() != 0 &&
              getElementTypeOrSelf(op->getOperand(0)).isF64());
    };
    return failure(failed(restateInArith(unit)) ||
                   failed(expandMath(unit, skips)));
  }

  LogicalResult checkTypes(Operation *op) const {
    if (!converts(op->getName().getDialectNamespace()))
      return success();
    if (computesWithSmallFloat(op) && holdsStoredFloat(op))
      return op->emitOpError(
          "computes with a float type that the target lacks; "
          "run spirv-ext-emulate-floats first");
    if (needsPipeline(op))
      return op->emitOpError("cannot be converted on these types by this pass "
                             "alone; use spirv-ext-pipeline");
    if (Type type =
            findType(op, [&](Type type) { return !types.convertType(type); }))
      return op->emitOpError()
             << "uses " << type << ", which the target cannot hold";
    return success();
  }

  /// Upstream's patterns can index an array of narrow integers, but not one of
  /// narrow floats.
  void accessAsInteger(Operation *op) const {
    bool isStore = isa<memref::StoreOp>(op);
    OpOperand &array = op->getOpOperand(isStore);
    auto type = cast<ShapedType>(array.get().getType());
    Type element = type.getElementType();
    if (!isa<FloatType>(element) || !types.isStoredAsInteger(element))
      return;
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Type code = b.getIntegerType(bitWidth(element));
    // These casts are not valid as they stand, but they convert to nothing.
    Type stored = isa<TensorType>(type)
                      ? types.convertType(element)
                      : b.getIntegerType(llvm::bit_ceil(bitWidth(element)));
    array.set(
        isa<TensorType>(type)
            ? Value(tensor::CastOp::create(b, type.clone(stored), array.get()))
            : memref::CastOp::create(b, type.clone(stored), array.get()));
    if (isStore) {
      Value value = arith::BitcastOp::create(b, code, op->getOperand(0));
      op->setOperand(
          0, code == stored ? value : arith::ExtUIOp::create(b, stored, value));
      return;
    }
    Value loaded = op->getResult(0), value = loaded;
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(loaded.getUses()));
    loaded.setType(stored);
    b.setInsertionPointAfter(op);
    if (code != stored)
      value = arith::TruncIOp::create(b, code, value);
    value = arith::BitcastOp::create(b, element, value);
    for (OpOperand *use : uses)
      use->set(value);
  }

  LogicalResult prepare(Operation *&unit) {
    isWholeModule = false;
    // A launch keeps its gpu.module, so a copy is converted.
    if (isa<gpu::GPUModuleOp>(unit) && converts("gpu") && !isInPipeline() &&
        !SymbolTable::symbolKnownUseEmpty(unit, unit->getParentOp()))
      unit = OpBuilder(unit).clone(*unit);
    // A spirv.module can hold no op of another dialect.
    isWholeModule = isa<gpu::GPUModuleOp>(unit) &&
                    llvm::is_contained(options.dialects, "gpu");
    if (converts("complex") && !isInPipeline() && failed(expandComplexIn(unit)))
      return failure();
    unit->walk([&](Operation *op) {
      if (!converts(op->getName().getDialectNamespace()))
        kept.insert(op);
    });
    if (converts("memref") && !isInPipeline()) {
      spirv::MemorySpaceToStorageClassConverter spaces(
          target.isOpenCL() ? spirv::mapMemorySpaceToOpenCLStorageClass
                            : spirv::mapMemorySpaceToVulkanStorageClass);
      spirv::convertMemRefTypesAndAttrs(unit, spaces);
    }
    if (unit->walk([&](Operation *op) -> WalkResult { return checkTypes(op); })
            .wasInterrupted())
      return failure();
    if (unit->getNumRegions() == 0)
      return success();

    if (failed(expandFloats(unit)))
      return failure();
    if (converts("cf"))
      rewriteSwitches(unit);
    if (converts("scf"))
      unit->walk([&](scf::ForOp loop) {
        if (loop != unit)
          rewriteAsWhile(loop);
      });
    expandIntegers(
        unit, [&](unsigned width) { return types.isNativeInteger(width); },
        [&](Operation *op) { return kept.contains(op); },
        /*hasPadding=*/isInPipeline());
    unit->walk([&](Operation *op) {
      if (isa<memref::LoadOp, memref::StoreOp, tensor::ExtractOp>(op) &&
          converts(op->getName().getDialectNamespace()))
        accessAsInteger(op);
      auto kernel = dyn_cast<gpu::GPUFuncOp>(op);
      if (kernel && kernel.getKnownBlockSizeAttr() &&
          !spirv::lookupEntryPointABI(op))
        op->setAttr(spirv::getEntryPointABIAttrName(),
                    spirv::getEntryPointABIAttr(
                        op->getContext(), kernel.getKnownBlockSizeAttr()));
    });
    return success();
  }

  const Target &target;
  const ConversionOptions &options;
  StorageTypeConverter types;
  /// The user's ops of the dialects that are not chosen.
  DenseSet<Operation *> kept;
  /// Whether every dialect counts as chosen, in the unit being prepared.
  bool isWholeModule = false;
};
} // namespace

/// Upstream's atomics order accesses without naming the memory that they order,
/// which Vulkan forbids.
static void nameOrderedMemory(Operation *op) {
  using Semantics = spirv::MemorySemantics;
  auto stated = op->getAttrOfType<spirv::MemorySemanticsAttr>("semantics");
  if (!stated || stated.getValue() != Semantics::AcquireRelease ||
      op->getNumOperands() == 0 || Target::of(op).isOpenCL())
    return;
  auto pointer = dyn_cast<spirv::PointerType>(op->getOperand(0).getType());
  if (!pointer)
    return;
  Semantics memory = pointer.getStorageClass() == spirv::StorageClass::Workgroup
                         ? Semantics::WorkgroupMemory
                         : Semantics::UniformMemory;
  op->setAttr("semantics", spirv::MemorySemanticsAttr::get(
                               op->getContext(), stated.getValue() | memory));
}

/// The outermost ops in `scope` that are not modules of functions.
static void collectUnits(Operation *scope,
                         SmallVectorImpl<Operation *> &units) {
  for (Region &region : scope->getRegions())
    for (Operation &op : region.getOps())
      if (isa<ModuleOp>(op))
        collectUnits(&op, units);
      else if (!isa<spirv::ModuleOp>(op))
        units.push_back(&op);
}

LogicalResult convertToSpirv(Operation *root,
                             const ConversionOptions &options) {
  for (StringRef dialect : options.dialects)
    if (!llvm::is_contained(kDialects, dialect))
      return emitError(UnknownLoc::get(root->getContext()))
             << "unknown dialect '" << dialect << "'; expected some of "
             << llvm::join(ArrayRef(kDialects), ", ");
  if (!isa<ModuleOp, gpu::GPUModuleOp>(root))
    return root->emitOpError(
        "cannot be converted by itself; run the pass on its module");
  // Upstream's patterns look the target up in the IR.
  if (!Target::lookup(root))
    Target::of(root).attachTo(root);

  SmallVector<Operation *> units;
  collectUnits(root, units);
  llvm::MapVector<Attribute, SmallVector<Operation *>> byTarget;
  for (Operation *unit : units)
    byTarget[Target::of(unit).attr()].push_back(unit);
  for (auto &[attr, group] : byTarget)
    if (failed(Converter(Target::of(group.front()), options).run(group)))
      return failure();
  if (!options.dialects.empty())
    castBranchOperands(root);
  root->walk(nameOrderedMemory);
  return success();
}

namespace {
struct ConvertToSpirvPass final : impl::ConvertToSpirvBase<ConvertToSpirvPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerDialect(registry);
  }

  void runOnOperation() override {
    if (failed(Target::applyOption(target, getOperation())) ||
        failed(convertToSpirv(getOperation(),
                              {dialects, emulateUnsupportedFloatTypes,
                               emulateLT32BitScalarTypes})))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
