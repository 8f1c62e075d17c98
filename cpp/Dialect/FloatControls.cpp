#include "Dialect/FloatControls.h"

namespace mlir::spirv_ext {

using Mode = FastMathMode;

CallTree::CallTree(spirv::ModuleOp module) {
  // Verifiers use this before the nested ops are known to be well formed.
  for (Operation &op : module.getRegion().getOps()) {
    auto name = op.getAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName());
    if (auto function = dyn_cast<spirv::FuncOp>(op); function && name)
      functions[name] = function;
    if (auto entry = dyn_cast<spirv::EntryPointOp>(op);
        entry && entry.getFnAttr())
      entryPoints.insert(entry.getFnAttr().getAttr());
  }
}

bool CallTree::isEntryPoint(spirv::FuncOp function) const {
  return entryPoints.contains(function.getSymNameAttr()) ||
         function->hasAttr(spirv::getEntryPointABIAttrName());
}

void CallTree::walk(spirv::FuncOp root,
                    function_ref<void(Operation *)> visit) const {
  SetVector<Operation *> reached;
  reached.insert(root);
  for (size_t next = 0; next < reached.size(); ++next)
    reached[next]->walk([&](Operation *op) {
      visit(op);
      auto call = dyn_cast<spirv::FunctionCallOp>(op);
      if (call && call.getCalleeAttr())
        if (spirv::FuncOp callee = lookup(call.getCallee()))
          reached.insert(callee);
    });
}

ArrayAttr floatControls2(MLIRContext *context) {
  return ArrayAttr::get(
      context,
      {CapabilityAttr::get(context, Capability::FloatControls2),
       ExtensionAttr::get(context, Extension::SPV_KHR_float_controls2)});
}

bool listsFloatControls2(Operation *op, StringRef name) {
  auto list = op->getAttrOfType<ArrayAttr>(name);
  return list && llvm::any_of(list, llvm::IsaPred<CapabilityAttr>);
}

bool touchesFloat(Operation *op) {
  auto isFloat = [](Type type) {
    if (auto composite = dyn_cast<spirv::MatrixType>(type))
      type = composite.getElementType();
    return isa<FloatType>(getElementTypeOrSelf(type));
  };
  return llvm::any_of(op->getOperandTypes(), isFloat) ||
         llvm::any_of(op->getResultTypes(), isFloat);
}

static spirv::TargetEnvAttr targetOf(Operation *holder) {
  return holder->getAttrOfType<spirv::TargetEnvAttr>(
      spirv::getTargetEnvAttrName());
}

static Operation *targetHolder(Operation *op) {
  while (op && !targetOf(op))
    op = op->getParentOp();
  return op;
}

bool needsFloatControls2(Operation *op) {
  if (op->hasAttr(kDefaultsAttr))
    return true;
  auto mode = op->getAttrOfType<FastMathModeAttr>(kModeAttr);
  if (!mode)
    return false;
  if (bitEnumContainsAny(mode.getValue(), Mode::AllowContract |
                                              Mode::AllowReassoc |
                                              Mode::AllowTransform))
    return true;

  auto module = op->getParentOfType<spirv::ModuleOp>();
  spirv::VerCapExtAttr available = module ? module.getVceTripleAttr() : nullptr;
  if (Operation *holder = targetHolder(op); holder && !available)
    available = targetOf(holder).getTripleAttr();
  bool isKernel = available ? llvm::is_contained(available.getCapabilities(),
                                                 spirv::Capability::Kernel)
                            : module && module.getMemoryModel() ==
                                            spirv::MemoryModel::OpenCL;
  if (!isKernel)
    return true;
  if (isa<spirv::FAddOp, spirv::FSubOp, spirv::FMulOp, spirv::FDivOp,
          spirv::FRemOp, spirv::FModOp>(op))
    return false;
  // SPIR-V 1.6 lets a kernel decorate some more instructions.
  StringRef name = op->getName().stripDialect();
  bool since16 =
      isa<spirv::FNegateOp, spirv::OrderedOp, spirv::UnorderedOp>(op) ||
      name.starts_with("FOrd") || name.starts_with("FUnord") ||
      name.starts_with("CL.");
  return !(since16 && available &&
           available.getVersion() >= spirv::Version::V_1_6);
}

static LogicalResult verifyAvailable(Operation *op, StringRef use) {
  if (!needsFloatControls2(op))
    return success();
  Operation *holder = targetHolder(op);
  if (holder && !listsFloatControls2(holder, kTargetAttr))
    return op->emitOpError()
           << use << " needs the FloatControls2 capability, which the target "
           << "lacks";
  auto module = op->getParentOfType<spirv::ModuleOp>();
  if (module && module.getVceTripleAttr() &&
      !listsFloatControls2(module, kRequiresAttr))
    return op->emitOpError()
           << use << " needs the FloatControls2 capability, which the module "
           << "does not declare in '" << kRequiresAttr << "'";
  return success();
}

static LogicalResult verifyMask(Operation *op, Mode mode) {
  if (bitEnumContainsAll(mode, Mode::AllowTransform) &&
      !bitEnumContainsAll(mode, Mode::AllowContract | Mode::AllowReassoc))
    return op->emitOpError(
        "AllowTransform needs both AllowContract and AllowReassoc");
  return success();
}

LogicalResult verifyMode(Operation *op, Attribute value) {
  auto mode = dyn_cast<FastMathModeAttr>(value);
  if (!mode)
    return op->emitOpError()
           << "'" << kModeAttr << "' must be a #spirv_ext.fastmath_mode";
  if (!isa_and_present<spirv::SPIRVDialect>(op->getDialect()) ||
      op->getNumResults() != 1 || op->getNumRegions() != 0 ||
      op->hasTrait<OpTrait::ConstantLike>() || !touchesFloat(op))
    return op->emitOpError("a fast-math mode belongs on a SPIR-V instruction "
                           "with a result, and a float operand or result");
  for (StringRef other : {kNoContractionAttr, kStockModeAttr})
    if (op->hasAttr(other))
      return op->emitOpError()
             << "cannot have both a fast-math mode and '" << other << "'";
  if (failed(verifyMask(op, mode.getValue())))
    return failure();
  return verifyAvailable(op, "this fast-math mode");
}

/// The name of a decoration of `op` that FPFastMathDefault excludes, if any.
static StringRef excludedDecoration(Operation *op) {
  if (op->hasAttr(kNoContractionAttr))
    return "NoContraction";
  auto ours = op->getAttrOfType<FastMathModeAttr>(kModeAttr);
  auto stock = op->getAttrOfType<spirv::FPFastMathModeAttr>(kStockModeAttr);
  Mode mode = ours ? ours.getValue() : stock ? Mode(stock.getValue()) : Mode();
  return bitEnumContainsAll(mode, Mode::Fast) ? "Fast" : "";
}

/// The rules that tie a default to the rest of its module.
static LogicalResult verifyEntryPoints(spirv::ModuleOp module) {
  CallTree tree(module);
  LogicalResult result = success();
  auto reject = [&](Operation *op, StringRef what) {
    result = op->emitOpError()
             << what << " cannot be used in an entry point that has "
             << "FPFastMathDefault";
  };
  for (Operation &op : module.getRegion().getOps()) {
    if (auto mode = dyn_cast<spirv::ExecutionModeOp>(op);
        mode && mode.getFnAttr() && mode.getExecutionModeAttr()) {
      spirv::FuncOp function = tree.lookup(mode.getFn());
      if (function && function->hasAttr(kDefaultsAttr) &&
          llvm::is_contained({spirv::ExecutionMode::ContractionOff,
                              spirv::ExecutionMode::SignedZeroInfNanPreserve},
                             mode.getExecutionMode()))
        reject(mode, stringifyExecutionMode(mode.getExecutionMode()));
    }
    auto function = dyn_cast<spirv::FuncOp>(op);
    if (!function || !function->hasAttr(kDefaultsAttr))
      continue;
    if (!tree.isEntryPoint(function))
      return function.emitOpError("FPFastMathDefault needs an entry point");
    tree.walk(function, [&](Operation *nested) {
      if (StringRef name = excludedDecoration(nested); !name.empty())
        reject(nested, name);
    });
  }
  return result;
}

LogicalResult verifyDefaults(Operation *op, Attribute value) {
  auto list = dyn_cast<ArrayAttr>(value);
  auto module = dyn_cast_if_present<spirv::ModuleOp>(op->getParentOp());
  if (!list || !llvm::all_of(list, llvm::IsaPred<FastMathDefaultAttr>) ||
      !isa<spirv::FuncOp>(op) || !module)
    return op->emitOpError()
           << "'" << kDefaultsAttr << "' must be an array of "
           << "#spirv_ext.fastmath_default on a function of a spirv.module";
  DenseSet<Type> seen;
  for (auto entry : list.getAsRange<FastMathDefaultAttr>()) {
    Type type = entry.getFloatType();
    if (!isa<Float16Type, Float32Type, Float64Type>(type))
      return op->emitOpError()
             << "FPFastMathDefault needs f16, f32 or f64, not " << type;
    if (!seen.insert(type).second)
      return op->emitOpError() << "has two FPFastMathDefaults for " << type;
    if (bitEnumContainsAll(entry.getMode(), Mode::Fast))
      return op->emitOpError("FPFastMathDefault cannot hold Fast");
    if (failed(verifyMask(op, entry.getMode())))
      return failure();
  }
  if (failed(verifyAvailable(op, "FPFastMathDefault")))
    return failure();
  // With the attribute, its verifier has done this once for all functions.
  return module->hasAttr(kRequiresAttr) ? success() : verifyEntryPoints(module);
}

std::string problemWithAdditions(ArrayRef<Attribute> list,
                                 spirv::VerCapExtAttr triple) {
  bool hasExtension = llvm::any_of(list, llvm::IsaPred<ExtensionAttr>);
  if (llvm::any_of(list, llvm::IsaPred<CapabilityAttr>) && !hasExtension)
    return "the FloatControls2 capability needs SPV_KHR_float_controls2";
  if (hasExtension && triple && triple.getVersion() < spirv::Version::V_1_2)
    return "SPV_KHR_float_controls2 needs SPIR-V 1.2 or later";
  return "";
}

static LogicalResult verifyList(Operation *op, StringRef name, Attribute value,
                                spirv::VerCapExtAttr triple) {
  auto list = dyn_cast<ArrayAttr>(value);
  if (!list ||
      !llvm::all_of(list,
                    llvm::IsaPred<CapabilityAttr, ExtensionAttr, FactAttr>))
    return op->emitOpError()
           << "'" << name << "' must be an array of #spirv_ext.capability, "
           << "#spirv_ext.extension and #spirv_ext.fact";
  std::string problem = problemWithAdditions(list.getValue(), triple);
  return problem.empty() ? success() : op->emitOpError(problem);
}

LogicalResult verifyRequirements(Operation *op, Attribute value) {
  auto module = dyn_cast<spirv::ModuleOp>(op);
  if (!module || op->getNumRegions() != 1)
    return op->emitOpError()
           << "'" << kRequiresAttr << "' belongs on a spirv.module";
  if (failed(verifyList(op, kRequiresAttr, value, module.getVceTripleAttr())))
    return failure();
  Operation *holder = targetHolder(op);
  if (holder && !cast<ArrayAttr>(value).empty() &&
      !listsFloatControls2(holder, kTargetAttr))
    return op->emitOpError(
        "requires SPV_KHR_float_controls2, which the target lacks");
  return verifyEntryPoints(module);
}

LogicalResult verifyTargetAdditions(Operation *op, Attribute value) {
  if (targetHolder(op) != op)
    return op->emitOpError()
           << "'" << kTargetAttr << "' belongs beside 'spirv.target_env'";
  return verifyList(op, kTargetAttr, value, targetOf(op).getTripleAttr());
}

} // namespace mlir::spirv_ext
