// A kernel reports to the host through one buffer, the flag. Its first word has
// the least number of an assertion that failed. The second counts the words of
// the records that follow, each the number of a format and then its values.

#include "Dialect/Program.h"
#include "Emit/Emitter.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-lower-reports"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_LOWERREPORTS
#include "Support/Passes.h.inc"

/// As docs/calling-convention.md says.
constexpr int64_t kHeaderWords = 2, kPrintingFlagWords = 1 << 18;

namespace {
/// What the numbers in a flag stand for.
struct Reports {
  ArrayAttr messages, prints;
};
} // namespace

static Value at(Emitter &e, Int word) {
  return fromBits(e, word, e.getIndexType());
}

static void lowerAssertion(Emitter &e, cf::AssertOp op, Value flag,
                           Reports &reports) {
  when(!Bool(e, op.getArg()), [&] {
    memref::AtomicRMWOp::create(
        e, arith::AtomicRMWKind::minu,
        emit(e, Int(reportNumber(reports.messages, messageOf(op)))), flag,
        at(e, 0));
  });
}

static void lowerPrint(Emitter &e, gpu::PrintfOp op, Value flag,
                       Reports &reports) {
  SmallVector<Attribute> fields = {
      e.getStringAttr(llvm::json::fixUTF8(op.getFormat()))};
  SmallVector<Int> words = {0};
  for (Value value : op.getArgs()) {
    fields.push_back(TypeAttr::get(value.getType()));
    Int bits = bitsOf(e, value);
    words.push_back(resize(bits, 32));
    if (bitWidth(value.getType()) > 32)
      words.push_back(resize(bits >> 32, 32));
  }
  words[0] = reportNumber(reports.prints, e.getArrayAttr(fields));
  constexpr int64_t kRoom = kPrintingFlagWords - kHeaderWords;
  auto add = [&](int64_t count) {
    return Int(e, memref::AtomicRMWOp::create(e, arith::AtomicRMWKind::addi,
                                              emit(e, Int(count)), flag,
                                              at(e, 1)));
  };
  // Once it is past the end, the count stays, and so cannot wrap around.
  when(add(0) <= kRoom, [&] {
    Int first = add(words.size());
    for (auto [number, word] : llvm::enumerate(words))
      when(first + number < kRoom, [&, number = number, word = word] {
        memref::StoreOp::create(e, emit(e, word), flag,
                                at(e, first + number + kHeaderWords));
      });
  });
}

/// Returns their count. If there are any, the flag becomes the last argument.
static int lowerReports(gpu::GPUFuncOp kernel, Reports &reports) {
  SmallVector<Operation *> ops;
  kernel.walk([&](Operation *op) {
    if (isa<cf::AssertOp, gpu::PrintfOp>(op))
      ops.push_back(op);
  });
  if (ops.empty())
    return 0;
  LLVM_DEBUG(llvm::dbgs() << kernel.getName() << ": " << ops.size() << "\n");
  Emitter e(kernel);
  SmallVector<Type> types(kernel.getArgumentTypes());
  Value flag = kernel.front().insertArgument(
      types.size(), MemRefType::get(kPrintingFlagWords, e.getI32Type()),
      kernel.getLoc());
  types.push_back(flag.getType());
  kernel.setFunctionType(e.getFunctionType(types, {}));
  kernel.removeArgAttrsAttr();
  for (Operation *op : ops) {
    e.setInsertionPoint(op);
    e.setLoc(op->getLoc());
    if (auto print = dyn_cast<gpu::PrintfOp>(op))
      lowerPrint(e, print, flag, reports);
    else
      lowerAssertion(e, cast<cf::AssertOp>(op), flag, reports);
    e.replace(op, {});
  }
  return ops.size();
}

/// The kernels that a program launches share its flag.
static int lowerReports(ProgramOp program, SymbolTable &kernels) {
  auto flags = program.getOps<FlagOp>();
  FlagOp flag = flags.empty() ? FlagOp() : *flags.begin();
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(program.getLoc(), program.getBody());
  Reports reports{flag ? flag.getMessages() : b.getArrayAttr({}), nullptr};
  DenseMap<Operation *, int> counts;
  int total = 0;
  program.walk([&](DispatchOp op) {
    auto kernel =
        kernels.lookup<gpu::GPUFuncOp>(op.getCallee().getLeafReference());
    if (!kernel || !kernel->hasAttr(kLaunchedNote))
      return;
    if (!counts.contains(kernel))
      total += counts[kernel] = lowerReports(kernel, reports);
    if (!counts[kernel])
      return;
    if (!flag)
      flag = FlagOp::create(
          b, MemRefType::get(ShapedType::kDynamic, b.getI32Type()),
          reports.messages, nullptr);
    op.getArgumentsMutable().append(flag.getResult());
    flag.setMessagesAttr(reports.messages);
    flag.setPrintsAttr(reports.prints);
  });
  return total;
}

namespace {
struct LowerReportsPass final : impl::LowerReportsBase<LowerReportsPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable kernels(kernelsOf(getOperation()));
    for (auto program : getOperation().getOps<ProgramOp>())
      reportCount += lowerReports(program, kernels);
    for (auto kernel : kernelsOf(getOperation()).getOps<gpu::GPUFuncOp>()) {
      Reports reports;
      reportCount += lowerReports(kernel, reports);
      if (reports.messages)
        kernel->setAttr(kAssertionsNote, reports.messages);
      if (reports.prints)
        kernel->setAttr(kPrintsNote, reports.prints);
    }
  }
};
} // namespace

} // namespace mlir::spirv_ext
