// lavapipe 25 folds x + 0 to x, whatever the float controls say, and so keeps a
// -0 that should become 0. It does so for any zero that its optimizer finds: in
// a loop that it unrolls, behind a condition that it settles, or in memory that
// the thread has just written. Before float_controls2, any driver may also fold
// a zero in an `Fma`. So a term that may become a constant zero is mixed with a
// zero that no driver knows. Mostly that happens once, to a constant; a term
// that comes from data needs nothing.
//
// NVIDIA's driver can take a constant -0 for 0, so that is hidden everywhere.

#include "Conversion/Conversion.h"
#include "Dialect/Program.h"
#include "Numerics/Formats/NativeHalves.h"

#include <deque>

namespace mlir::spirv_ext {

static spirv::StorageClass storageOf(Value pointer) {
  return cast<spirv::PointerType>(pointer.getType()).getStorageClass();
}

/// The same for all pointers into one variable.
static const void *variableOf(Value pointer) {
  while (auto chain = pointer.getDefiningOp<spirv::AccessChainOp>())
    pointer = chain.getBasePtr();
  auto global = pointer.getDefiningOp<spirv::AddressOfOp>();
  return global ? global.getVariableAttr().getAsOpaquePointer()
                : pointer.getAsOpaquePointer();
}

namespace {
/// Values that only pass on one of several sources.
struct Choice {
  SmallVector<OpOperand *, 2> sources;
  SmallVector<Value, 2> values;
  /// What picks the source, if one value does.
  Value selector = nullptr;
  bool hasFoldableSource = false;
};

/// Finds the values that a driver may turn into constants.
class Foldables {
public:
  explicit Foldables(gpu::GPUModuleOp kernels) {
    kernels.walk([&](Operation *op) { findChoices(op); });
    for (auto function : kernels.getOps<FunctionOpInterface>())
      forwardStores(function);
    for (auto callee : kernels.getOps<func::FuncOp>())
      passArguments(callee);
    SmallVector<Value> pending;
    kernels.walk([&](Operation *op) {
      for (Region &region : op->getRegions())
        llvm::append_range(pending, region.getArguments());
      llvm::append_range(pending, op->getResults());
    });
    std::reverse(pending.begin(), pending.end());
    while (!pending.empty()) {
      Value value = pending.pop_back_val();
      if (contains(value) || !mayFold(value))
        continue;
      found.insert(value);
      for (OpOperand &use : value.getUses()) {
        llvm::append_range(pending, use.getOwner()->getResults());
        if (Choice *choice = byUse.lookup(&use);
            choice && !std::exchange(choice->hasFoldableSource, true))
          llvm::append_range(pending, choice->values);
      }
    }
  }

  bool contains(Value value) const { return found.contains(value); }

  /// Null if `value` is none.
  const Choice *choiceOf(Value value) const { return byValue.lookup(value); }

private:
  void addChoice(ArrayRef<OpOperand *> sources, ValueRange values,
                 Value selector = nullptr) {
    Choice &choice = choices.emplace_back();
    choice.sources.assign(sources);
    choice.values.assign(values.begin(), values.end());
    choice.selector = selector;
    for (OpOperand *source : sources)
      byUse[source] = &choice;
    for (Value value : values)
      byValue[value] = &choice;
  }

  void findChoices(Operation *op) {
    auto exitOf = [](Region &region, unsigned number) {
      return &region.front().getTerminator()->getOpOperand(number);
    };
    auto operands =
        llvm::to_vector(llvm::make_pointer_range(op->getOpOperands()));
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](arith::SelectOp select) {
          addChoice(ArrayRef(operands).drop_front(), op->getResults(),
                    select.getCondition());
        })
        .Case<arith::BitcastOp, spirv::BitcastOp, spirv::CompositeConstructOp,
              spirv::CompositeExtractOp, vector::FromElementsOp,
              vector::ToElementsOp>(
            [&](auto) { addChoice(operands, op->getResults()); })
        .Case([&](scf::IfOp branch) {
          for (auto [i, result] : llvm::enumerate(op->getResults()))
            addChoice({exitOf(branch.getThenRegion(), i),
                       exitOf(branch.getElseRegion(), i)},
                      result, branch.getCondition());
        })
        .Case([&](scf::ForOp loop) {
          for (auto [i, init] : llvm::enumerate(loop.getInitsMutable()))
            addChoice({&init, exitOf(loop.getRegion(), i)},
                      {loop.getRegionIterArg(i), op->getResult(i)});
        })
        .Case([&](scf::WhileOp loop) {
          for (auto [i, argument] : llvm::enumerate(loop.getBeforeArguments()))
            addChoice({operands[i], exitOf(loop.getAfter(), i)}, argument);
          for (auto [i, argument] : llvm::enumerate(loop.getAfterArguments()))
            addChoice(exitOf(loop.getBefore(), i + 1),
                      {argument, op->getResult(i)});
        })
        .Case(
            [&](func::CallOp call) { calls[call.getCallee()].push_back(op); });
  }

  void passArguments(func::FuncOp callee) {
    for (BlockArgument argument : callee.getArguments())
      addChoice(llvm::map_to_vector(calls[callee.getName()],
                                    [&](Operation *call) {
                                      return &call->getOpOperand(
                                          argument.getArgNumber());
                                    }),
                argument);
  }

  /// A load may be replaced by what the thread stored, but not past a barrier.
  void forwardStores(Operation *function) {
    DenseMap<const void *, SmallVector<OpOperand *>> stored;
    bool hasBarrier = false;
    function->walk([&](Operation *op) {
      hasBarrier |= isa<spirv::ControlBarrierOp>(op);
      if (auto store = dyn_cast<spirv::StoreOp>(op))
        stored[variableOf(store.getPtr())].push_back(&store.getValueMutable());
    });
    DenseMap<const void *, SmallVector<Value>> loaded;
    function->walk([&](spirv::LoadOp load) {
      if (!hasBarrier ||
          storageOf(load.getPtr()) != spirv::StorageClass::Workgroup)
        loaded[variableOf(load.getPtr())].push_back(load);
    });
    for (auto &[variable, sources] : stored)
      addChoice(sources, loaded[variable]);
  }

  bool mayFold(Value value) const {
    if (const Choice *choice = choiceOf(value))
      return (!choice->selector || contains(choice->selector)) &&
             choice->hasFoldableSource;
    Operation *op = value.getDefiningOp();
    if (!op) // The counter of a loop.
      return true;
    // Some drivers compile a kernel again for the values of its parameters.
    if (auto load = dyn_cast<spirv::LoadOp>(op))
      return llvm::is_contained(
          {spirv::StorageClass::Input, spirv::StorageClass::PushConstant},
          storageOf(load.getPtr()));
    auto mayVanish = [&](Value x) {
      return matchPattern(x, m_Constant()) ? matchPattern(x, m_Zero())
                                           : contains(x);
    };
    if (isa<arith::AndIOp, arith::MulIOp>(op) &&
        llvm::any_of(op->getOperands(), mayVanish))
      return true;
    return llvm::all_of(op->getOperands(),
                        [&](Value x) { return contains(x); });
  }

  std::deque<Choice> choices;
  DenseMap<Value, Choice *> byValue;
  DenseMap<OpOperand *, Choice *> byUse;
  llvm::StringMap<SmallVector<Operation *>> calls;
  DenseSet<Value> found;
};

/// Collects the uses at which a value must be hidden.
class Exposures {
public:
  explicit Exposures(gpu::GPUModuleOp kernels) : foldables(kernels) {}

  void visit(Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (isa<FloatType>(operand.get().getType()) &&
          matchPattern(operand.get(), m_NegZeroFloat()))
        uses.insert(&operand);
    bool isFma = isa<math::FmaOp, spirv::GLFmaOp>(op);
    if (!isFma &&
        !isa<arith::AddFOp, spirv::FAddOp, arith::SubFOp, spirv::FSubOp>(op))
      return;
    using Flags = arith::FastMathFlags;
    MutableArrayRef<OpOperand> operands = op->getOpOperands();
    if (isFma && !hasAll(flagsOf(op), Flags::nnan | Flags::ninf | Flags::nsz))
      for (OpOperand &factor : operands.drop_back())
        trace(factor);
    if (hasAll(flagsOf(op), Flags::nsz))
      return;
    if (isFma)
      trace(operands.back());
    else if (!llvm::any_of(op->getOperands(), isNonzeroLiteral))
      for (OpOperand &term : operands)
        trace(term);
  }

  llvm::SetVector<OpOperand *> uses;

private:
  static bool isNonzeroLiteral(Value x) {
    APFloat number(0.0);
    return matchPattern(x, m_ConstantFloat(&number)) && !number.isZero();
  }

  /// Goes back through the choices, so that what a loop starts from is hidden
  /// and not what it carries.
  void trace(OpOperand &term) {
    for (SmallVector<OpOperand *> pending = {&term}; !pending.empty();) {
      OpOperand *use = pending.pop_back_val();
      Value value = use->get();
      if (!foldables.contains(value) || isNonzeroLiteral(value))
        continue;
      const Choice *choice = foldables.choiceOf(value);
      if (choice && traced.insert(choice).second)
        llvm::append_range(pending, choice->sources);
      if (!choice && value.getType().isIntOrFloat())
        uses.insert(use);
    }
  }

  Foldables foldables;
  DenseSet<const Choice *> traced;
};
} // namespace

static Value mix(Emitter &e, Value value, Int zero) {
  Operation *source = value.getDefiningOp();
  if (!value.getType().isF16() || !source ||
      !isa<spirv::SPIRVDialect>(source->getDialect())) {
    Int code = bitsOf(e, value);
    return fromBits(e, code ^ resize(zero, code.elementType()),
                    value.getType());
  }
  // Only SPIR-V's own ops may touch the device's f16, and a word takes two.
  return lowHalfOf(inBothHalves(e, value) ^ zero, value.getType());
}

void hideZeros(ModuleOp module) {
  gpu::GPUModuleOp kernels = kernelsOf(module);
  Exposures exposures(kernels);
  kernels.walk([&](Operation *op) { exposures.visit(op); });

  Emitter e(module);
  DenseMap<Operation *, Int> zeros;
  DenseMap<Value, Value> hidden;
  for (OpOperand *use : exposures.uses) {
    Operation *user = use->getOwner();
    auto function = user->getParentOfType<FunctionOpInterface>();
    e.setLoc(user->getLoc());
    Int &zero = zeros[function];
    if (!zero.value) {
      e.setInsertionPointToStart(&function.front());
      zero = ~opaqueOnes(e);
    }
    // As early as it can be, which is mostly outside the loops.
    Value value = use->get();
    e.setInsertionPointAfterValue(value);
    Value &mixed = hidden[value];
    if (!mixed)
      mixed = mix(e, value, zero);
    use->set(mixed);
  }
}

} // namespace mlir::spirv_ext
