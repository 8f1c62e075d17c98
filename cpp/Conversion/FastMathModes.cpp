#include "Conversion/FastMathModes.h"

namespace mlir::spirv_ext {

using Flags = arith::FastMathFlags;
using Mode = FastMathMode;

bool isFloatArithmetic(Operation *op) {
  if (op->getNumResults() != 1 || !touchesFloat(op))
    return false;
  StringRef name = op->getName().stripDialect();
  return isa<spirv::FAddOp, spirv::FSubOp, spirv::FMulOp, spirv::FDivOp,
             spirv::FRemOp, spirv::FModOp, spirv::FNegateOp, spirv::DotOp>(
             op) ||
         name.contains("Times") ||
         ((name.starts_with("GL.") || name.starts_with("CL.")) &&
          isa<FloatType>(getElementTypeOrSelf(op->getResult(0))));
}

Mode requestedMode(Operation *op) {
  if (auto mode = op->getDiscardableAttr(kModeAttr))
    return cast<FastMathModeAttr>(mode).getValue();
  if (auto stock = op->getAttrOfType<spirv::FPFastMathModeAttr>(kStockModeAttr))
    return Mode(stock.getValue());
  auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>(kFlagsAttr);
  if (!flags || op->hasAttr(kNoContractionAttr))
    return Mode::None;
  // No bit stands for `afn`.
  static constexpr std::pair<Flags, Mode> kBits[] = {
      {Flags::nnan, Mode::NotNaN},
      {Flags::ninf, Mode::NotInf},
      {Flags::nsz, Mode::NSZ},
      {Flags::arcp, Mode::AllowRecip},
      {Flags::contract, Mode::AllowContract},
      {Flags::reassoc, Mode::AllowReassoc}};
  Mode mode = Mode::None;
  for (auto [flag, bit] : kBits)
    if (arith::bitEnumContainsAll(flags.getValue(), flag))
      mode = mode | bit;
  if (bitEnumContainsAll(mode, Mode::AllowContract | Mode::AllowReassoc))
    mode = mode | Mode::AllowTransform;
  return mode;
}

namespace {
/// Where a value can turn up again unchanged: a driver sees through all of it.
class Flow {
public:
  explicit Flow(spirv::ModuleOp module) : tree(module) {
    for (auto variable : module.getOps<spirv::GlobalVariableOp>())
      if (variable.getBindingAttr())
        bindings[variable.getSymNameAttr()] = variable.getBindingAttr();
    module.walk([&](Operation *op) {
      if (auto load = dyn_cast<spirv::LoadOp>(op))
        loads[cellOf(load.getPtr())].push_back(load);
      if (auto call = dyn_cast<spirv::FunctionCallOp>(op))
        llvm::append_range(callResults[tree.lookup(call.getCallee())],
                           call.getResults());
    });
  }

  /// Gives what a cell or a function yields only once.
  SmallVector<Value> follow(OpOperand &use) {
    Operation *user = use.getOwner();
    unsigned number = use.getOperandNumber();
    if (auto store = dyn_cast<spirv::StoreOp>(user))
      return std::exchange(loads[cellOf(store.getPtr())], {});
    if (isa<spirv::ReturnValueOp>(user))
      return std::exchange(callResults[user->getParentOfType<spirv::FuncOp>()],
                           {});
    if (auto call = dyn_cast<spirv::FunctionCallOp>(user)) {
      spirv::FuncOp callee = tree.lookup(call.getCallee());
      if (callee && !callee.isExternal())
        return {callee.getArgument(number)};
    }
    if (auto jump = dyn_cast<BranchOpInterface>(user))
      if (std::optional<BlockArgument> argument =
              jump.getSuccessorBlockArgument(number))
        return {*argument};
    if (isa<spirv::MergeOp>(user))
      return {user->getParentOp()->getResult(number)};
    StringRef name = user->getName().stripDialect();
    if (isa<spirv::SelectOp, spirv::BitcastOp, spirv::FConvertOp,
            spirv::VariableOp>(user) ||
        name.starts_with("Composite") || name.starts_with("Vector"))
      return user->getResults();
    return {};
  }

private:
  using Cell = std::pair<Operation *, const void *>;

  Cell cellOf(Value pointer) const {
    while (isa_and_present<spirv::AccessChainOp, spirv::PtrAccessChainOp,
                           spirv::InBoundsPtrAccessChainOp, spirv::BitcastOp>(
        pointer.getDefiningOp()))
      pointer = pointer.getDefiningOp()->getOperand(0);
    auto address = pointer.getDefiningOp<spirv::AddressOfOp>();
    if (!address)
      return {nullptr, pointer.getAsOpaquePointer()};
    Attribute name = address.getVariableAttr().getAttr();
    return {address->getParentOfType<spirv::FuncOp>(),
            bindings.lookup_or(name, name).getAsOpaquePointer()};
  }

  CallTree tree;
  DenseMap<Attribute, Attribute> bindings;
  DenseMap<Cell, SmallVector<Value>> loads;
  DenseMap<Operation *, SmallVector<Value>> callResults;
};
} // namespace

DenseSet<Operation *> findStrictlyFed(spirv::ModuleOp module, Mode freedom) {
  SetVector<Value> strict;
  bool isRequested = false;
  module.walk([&](Operation *op) {
    if (bitEnumContainsAll(requestedMode(op), freedom))
      isRequested = true;
    else if (isFloatArithmetic(op))
      strict.insert(op->getResult(0));
  });
  DenseSet<Operation *> fed;
  if (!isRequested)
    return fed;
  Flow flow(module);
  for (size_t next = 0; next < strict.size(); ++next)
    for (OpOperand &use : Value(strict[next]).getUses()) {
      fed.insert(use.getOwner());
      if (!isFloatArithmetic(use.getOwner()))
        strict.insert_range(flow.follow(use));
    }
  return fed;
}

} // namespace mlir::spirv_ext
