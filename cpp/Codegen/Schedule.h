// The ways to spread the function of a dispatch over threads.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULE_H
#define SPIRV_EXT_CODEGEN_SCHEDULE_H

#include "Analysis/Reductions.h"
#include "Codegen/Evaluator.h"
#include "Target/Layout.h"

namespace mlir::spirv_ext {

/// A value, and the flat memref that receives it.
struct Output {
  Value value, buffer;
};

struct Launch {
  int32_t threads;
  AffineExpr workgroups;
};

/// One way to run the function of a dispatch.
struct Schedule {
  enum Kind {
    Update,
    Map,
    Transpose,
    Rows,
    Tiles,
    Matrices,
    Attention,
    MatrixAttention
  };

  StringRef name() const;

  Kind kind;
  /// 1 for the sizes that it is meant for, and else 0.
  AffineExpr isChosen;
  /// The steps, and the lines of each side of a product, to plan for where the
  /// real ones are not known.
  int64_t steps = 4096;
  std::array<int64_t, 2> lines = {2048, 2048};
  /// For rows of a product: the side whose few lines a thread takes together.
  std::optional<unsigned> fewSide = std::nullopt;
  /// For a product or attention that has no matrix units: the reason.
  StringRef whyNoUnits = "";
};

/// Just one of these is chosen for any sizes.
SmallVector<Schedule> chooseSchedules(func::FuncOp function,
                                      const Target &target);

/// Each thread makes some neighbouring elements of every output. Their element
/// counts must be whole multiples of the least.
Launch emitMap(KernelContext &context, Indexer &indexer,
               ArrayRef<Output> outputs);
/// Some threads loop over the long reductions of `body` for a row, and then
/// make that row of every output.
Launch emitRows(KernelContext &context, Indexer &indexer, Block &body,
                ArrayRef<Output> outputs, const Schedule &schedule);
/// For outputs that follow element by element from the contraction `op`.
Launch emitTiles(KernelContext &context, Indexer &indexer, linalg::LinalgOp op,
                 ArrayRef<Output> outputs, const Schedule &schedule);
/// For results of one attention op.
FailureOr<Launch> emitAttention(KernelContext &context, Indexer &indexer,
                                ArrayRef<Output> outputs,
                                const Schedule &schedule);
/// Empty if `op` can have them.
StringRef whyNoMatrixUnits(linalg::LinalgOp op, const Target &target);
StringRef whyNoMatrixUnits(AttentionOp op, const Target &target);
/// For one output that lies across its inputs.
Launch emitTranspose(KernelContext &context, Indexer &indexer, Output output);
bool suitsTranspose(Value output);
/// Threads change only the elements that an insertion or an update names.
Launch emitUpdate(KernelContext &context, Indexer &indexer,
                  ArrayRef<Output> outputs);

// What they share.

/// The ops that a kernel computes to get some values, back to memory and to
/// what it has for each row.
struct FusedOps {
  explicit FusedOps(ValueRange roots);

  /// The sum of `costOf` over its ops.
  int64_t cost = 0;
  /// The tensors that it loads, and their element widths.
  SmallVector<Value> inputs;
  unsigned widestBits = 0, narrowestBits = 64;
  /// Whether each element reads only the same position everywhere, so that a
  /// lane past the end does no more than read padding.
  bool isPointwise = true;
  /// The sizes whose divisibility decides whether loads can be wide.
  SetVector<AffineExpr> innerSizes;
  /// The results of the short reductions in it.
  SetVector<Value> reductions;
};

bool isLongReduction(Operation *op);
/// Whether a kernel computes `op` once for each row.
bool isPerRow(Operation *op);
/// Whether the code of an element has a loop of its own.
bool hasScalarLoop(Block &body);
SmallVector<Value> valuesOf(ArrayRef<Output> outputs);
/// How many times the elements of `b` fit those of `a`; 0 unless it is certain.
int64_t countRatio(Value a, Value b);
/// `wanted` threads, or as many as the target allows.
int32_t threadsFor(const Target &target, int32_t wanted);
/// The workgroup's number in a grid of two axes.
Int workgroupNumber(Emitter &emitter);
Int threadNumber(Emitter &emitter);
/// A zero that no driver knows of.
inline Int hiddenZero(Emitter &emitter) {
  return workgroupNumber(emitter) >> 31;
}
void storeLanes(Emitter &emitter, Indexer &indexer, Value buffer, Index first,
                ValueRange lanes);
/// Makes and stores the elements at `positions`, which are in range, of every
/// output. A position that stands in for one that `exists` denies is not
/// stored.
void storeElements(KernelContext &context, Indexer &indexer,
                   ArrayRef<Output> outputs, ArrayRef<Index> positions,
                   function_ref<Bool(unsigned lane)> exists);
/// An `scf.for`. Its body gets the counter and what the last trip returned.
Values loop(Emitter &emitter, Int first, Int end, Int stride, ValueRange start,
            function_ref<Values(Int, ValueRange)> body);
/// The same, but it makes no trip unless `condition` holds.
Values loopIf(KernelContext &context, Bool condition, Int first, Int end,
              Int stride, ValueRange start,
              function_ref<Values(Int, ValueRange)> body);
/// The values of `quick`. Where its f32 ops would need care, `compact` runs
/// too, so that the slow path of long code can be short.
Values speculate(KernelContext &context, function_ref<Values()> quick,
                 function_ref<Values()> compact);
Value selectValue(Bool condition, Value a, Value b);
/// One of `values`, or any if `number` is past the last.
Value pick(Int number, ValueRange values);
/// The numbers `width * group` onward, kept below `size`. They stay neighbours
/// if `width` certainly divides that.
SmallVector<Index> neighbours(Indexer &indexer, Int group, int64_t width,
                              Index size);
/// A thread's row and column. Each 32 threads form 4 rows of 8 where they can,
/// and so touch the least memory.
std::array<Int, 2> placeInGrid(Int thread, int64_t rows, int64_t columns);

/// The words of the widest access.
constexpr int64_t kQuad = kWidestAccessBits / 32;
/// Workgroup memory, of words unless `element` is given. Every store to wide
/// memory must be of one aligned quad.
Value allocateShared(Emitter &emitter, int64_t count, Type element = {},
                     bool isWide = true);
/// Each value takes one word, or two if it has 64 bits.
inline int64_t wordsOf(Type type) { return bitWidth(type) > 32 ? 2 : 1; }
void storeWords(Emitter &emitter, Value memory, Int first, ValueRange values);
Values loadWords(Emitter &emitter, Value memory, Int first, int64_t count,
                 Type type);

/// Lets `indexer` take each of `sizes` for a multiple of `factor`, and returns
/// whether they are.
Bool assumeMultiples(Indexer &indexer, ArrayRef<AffineExpr> sizes,
                     int64_t factor);
/// Emits `body` for when `condition` holds and each of `sizes` is a multiple of
/// `factor`, and if that is not certain, again for when it is not so.
Values specialize(Indexer &indexer, Bool condition, ArrayRef<AffineExpr> sizes,
                  int64_t factor,
                  function_ref<Values(Indexer &, bool isAligned)> body);

} // namespace mlir::spirv_ext

#endif
