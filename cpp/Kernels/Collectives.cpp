#include "Emit/Blocks.h"
#include "Emit/ToArith.h"
#include "Kernels/Threads.h"
#include "Numerics/Formats/BitOps.h"
#include "mlir/Dialect/GPU/Utils/GPUUtils.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"

namespace mlir::spirv_ext {

using Cap = spirv::Capability;
using Kind = gpu::AllReduceOperation;

static bool isFloatExtremum(Kind kind) {
  return llvm::is_contained(
      {Kind::MAXIMUMF, Kind::MINIMUMF, Kind::MAXNUMF, Kind::MINNUMF}, kind);
}

/// Whether one subgroup instruction can do the reduction.
static bool hasInstruction(Kind kind, Type type) {
  if (isa<FloatType>(type) && !isFloatExtremum(kind))
    return type.isF32();
  return bitWidth(type) <= 32;
}

static StringRef instructionFor(Kind kind, bool isFloat) {
  switch (kind) {
  case Kind::ADD:
    return isFloat ? "FAdd" : "IAdd";
  case Kind::MUL:
    return isFloat ? "FMul" : "IMul";
  case Kind::MINUI:
    return "UMin";
  case Kind::MAXUI:
    return "UMax";
  case Kind::MINSI:
  case Kind::MINNUMF:
  case Kind::MINIMUMF:
    return "SMin";
  case Kind::MAXSI:
  case Kind::MAXNUMF:
  case Kind::MAXIMUMF:
    return "SMax";
  case Kind::AND:
    return "BitwiseAnd";
  case Kind::OR:
    return "BitwiseOr";
  case Kind::XOR:
    return "BitwiseXor";
  }
  llvm_unreachable("unknown reduction");
}

namespace {
class Collectives {
public:
  Collectives(gpu::GPUFuncOp kernel, const Target &target, WorkgroupSize size)
      : e(kernel), kernel(kernel), target(target), size(size) {}

  LogicalResult lower(Operation *op) {
    e.moveBefore(op);
    if (auto reduction = dyn_cast<gpu::AllReduceOp>(op)) {
      e.replace(op, reduceWorkgroup(reduction));
      return success();
    }
    if (auto broadcast = dyn_cast<gpu::SubgroupBroadcastOp>(op))
      return lowerBroadcast(broadcast);
    auto reduction = dyn_cast<gpu::SubgroupReduceOp>(op);
    bool isClustered = reduction && reduction.getClusterSize();
    bool isDirect = reduction && !isClustered &&
                    hasInstruction(reduction.getOp(), reduction.getType());
    if ((reduction &&
         failed(require(op, target, Cap::GroupNonUniformArithmetic))) ||
        (!isDirect && failed(require(op, target, Cap::GroupNonUniformShuffle))))
      return failure();
    if (auto rotation = dyn_cast<gpu::RotateOp>(op))
      e.replace(op, lowerRotate(rotation));
    else if (!reduction)
      e.replace(op, lowerShuffle(cast<gpu::ShuffleOp>(op)));
    else if (isDirect)
      e.replace(op, reduceSubgroup(reduction.getOp(), reduction.getValue()));
    else
      e.replace(op, isClustered ? reduceCluster(reduction)
                                : reduceLaneByLane(reduction));
    return success();
  }

private:
  template <typename Op, typename... Arguments>
  Int id(Arguments... arguments) {
    return resize({e, Op::create(e, e.getIndexType(), arguments...,
                                 /*upper_bound=*/nullptr)},
                  32);
  }

  Value combine(Kind kind, Value a, Value b) {
    return emitCombination(e, gpu::convertReductionKind(kind), a, b);
  }

  template <typename Op = spirv::GroupNonUniformShuffleOp>
  Value shuffle(Value value, Int lane) {
    auto move = [&](Int word) {
      return Int(
          e, Op::create(e, spirv::Scope::Subgroup, word.value, emit(e, lane)));
    };
    Int code = bitsOf(e, value), moved = move(resize(code, 32));
    if (bitWidth(value.getType()) > 32)
      moved = resize(moved, 64) | resize(move(resize(code >> 32, 32)), 64)
                                      << 32;
    return fromBits(e, moved, value.getType());
  }

  LogicalResult lowerBroadcast(gpu::SubgroupBroadcastOp op) {
    if (failed(require(op, target, Cap::GroupNonUniformShuffle)) ||
        (!op.getLane() &&
         failed(require(op, target, Cap::GroupNonUniformArithmetic))))
      return failure();
    Value lane = op.getLane();
    e.replace(op, shuffle(op.getSrc(),
                          {e, lane ? lane
                                   : instruction(Kind::MINUI,
                                                 id<gpu::LaneIdOp>().value)}));
    return success();
  }

  Values lowerShuffle(gpu::ShuffleOp op) {
    Int own = id<gpu::LaneIdOp>(), offset(e, op.getOffset());
    gpu::ShuffleMode mode = op.getMode();
    Int source = mode == gpu::ShuffleMode::XOR    ? own ^ offset
                 : mode == gpu::ShuffleMode::UP   ? own - offset
                 : mode == gpu::ShuffleMode::DOWN ? own + offset
                                                  : offset;
    return readWithin(op.getValue(), own, source, {e, op.getWidth()});
  }

  Values lowerRotate(gpu::RotateOp op) {
    Int own = id<gpu::LaneIdOp>();
    return readWithin(op.getValue(), own,
                      (own + op.getOffset()) % op.getWidth(), op.getWidth());
  }

  /// The value of the lane `source`, and whether both lanes are among the first
  /// `width`. If not, it is the lane's own value.
  Values readWithin(Value value, Int own, Int source, Int width) {
    // On OpenCL this built-in leaves out the lanes that have no thread.
    width = unsignedMin(width, {e, spirv::getBuiltinVariableValue(
                                       kernel, spirv::BuiltIn::SubgroupSize,
                                       e.getI32Type(), e)});
    Bool isValid = unsignedLess(source, width) & unsignedLess(own, width);
    return {shuffle(value, select(isValid, source, own)), isValid.value};
  }

  Value instruction(Kind kind, Value value) {
    StringRef name = instructionFor(kind, value.getType().isF32());
    return e
        .create(e.getLoc(), e.getStringAttr("spirv.GroupNonUniform" + name),
                value, value.getType(),
                {{"execution_scope",
                  e.getAttr<spirv::ScopeAttr>(spirv::Scope::Subgroup)},
                 {"group_operation", e.getAttr<spirv::GroupOperationAttr>(
                                         spirv::GroupOperation::Reduce)}})
        ->getResult(0);
  }

  /// The instruction need not keep NaN, infinity or -0, so the lanes also tell
  /// one another which of those they have.
  Value addKeepingSpecials(Value value) {
    constexpr int kHigh = 1, kLow = 2, kNotMinusZero = 4;
    Int code = bitsOf(e, value);
    Bool nan = isNaN(Format::f32(), code);
    Int seen = select(nan | (code == kInfinityBits), kHigh, 0) |
               select(nan | (code == (kInfinityBits | kSignBit)), kLow, 0) |
               select(code == kSignBit, 0, kNotMinusZero);
    seen = {e, instruction(Kind::OR, seen.value)};
    Int sum = bitsOf(e, instruction(Kind::ADD, value));
    sum = select(seen == 0, kSignBit, sum);
    sum = select((seen & kLow) != 0, kInfinityBits | kSignBit, sum);
    sum = select((seen & kHigh) != 0,
                 select((seen & kLow) != 0, kNaNBits, kInfinityBits), sum);
    return real(sum).value;
  }

  Value reduceSubgroup(Kind kind, Value value) {
    Type type = value.getType();
    if (!isa<FloatType>(type)) {
      bool isSigned = kind == Kind::MINSI || kind == Kind::MAXSI;
      return fromBits(
          e, {e, instruction(kind, resize({e, value}, 32, isSigned).value)},
          type);
    }
    if (kind == Kind::ADD && target.keepsSpecialsOnlyInBasicOps())
      return addKeepingSpecials(value);
    if (!isFloatExtremum(kind))
      return instruction(kind, value);
    // The float instructions drop NaN and confuse the zeros, so reduce order
    // keys, with NaN at the end that makes it win or lose.
    const Format &format = *Format::of(type);
    Int code = bitsOf(e, value);
    int spare = format.isSigned() ? 32 - format.width() : 0;
    bool nanIsHigh = kind == Kind::MAXIMUMF || kind == Kind::MINNUMF;
    int64_t nanKey = nanIsHigh ? INT32_MAX : INT32_MIN;
    Int key = select(isNaN(format, code), nanKey, orderKey(code << spare));
    key = {e, instruction(kind, key.value)};
    return fromBits(
        e, select(key == nanKey, format.nanCode(), orderKey(key) >> spare),
        type);
  }

  Value reduceCluster(gpu::SubgroupReduceOp op) {
    int64_t size = *op.getClusterSize(), stride = op.getClusterStride();
    auto butterfly = [&] {
      Value value = op.getValue();
      for (int64_t step = 1; step < size; step *= 2)
        value = combine(
            op.getOp(), value,
            shuffle<spirv::GroupNonUniformShuffleXorOp>(value, step * stride));
      return Values{value};
    };
    // A butterfly passes its partial results through every lane.
    Int active(e, instruction(Kind::ADD, emit(e, Int(1))));
    Bool isFull = active == id<gpu::SubgroupSizeOp>();
    // OpenCL's subgroups may have any size.
    if (target.isOpenCL())
      isFull = isFull & (active % (size * stride) == 0);
    return branch(isFull, butterfly, [&] {
      return Values{reduceLaneByLane(op, ~((size - 1) * stride))};
    })[0];
  }

  /// Visits the active lanes in order, rounding after every step. Lanes belong
  /// together if their numbers agree in `clusterBits`.
  Value reduceLaneByLane(gpu::SubgroupReduceOp op, int64_t clusterBits = 0) {
    Value value = op.getValue();
    Type type = value.getType();
    Int own = id<gpu::LaneIdOp>();
    auto after = [&](Int lane) {
      return Int(e,
                 instruction(Kind::MINUI, select(own > lane, own, -1).value));
    };
    // The state is the total, the next lane, and whether the total has a term.
    Int total = repeat(
        e, {bitsOf(e, value), after(-1), 0},
        [](ArrayRef<Int> state) { return state[1] != -1; },
        [&](ArrayRef<Int> state) -> SmallVector<Int> {
          Value term = shuffle(value, state[1]);
          Value sum = combine(op.getOp(), fromBits(e, state[0], type), term);
          Int next = select(state[2] != 0, bitsOf(e, sum), bitsOf(e, term));
          Bool counts =
              clusterBits ? ((state[1] ^ own) & clusterBits) == 0 : Bool(true);
          return {select(counts, next, state[0]), after(state[1]),
                  select(counts, 1, state[2])};
        })[0];
    return fromBits(e, total, type);
  }

  Value combine(gpu::AllReduceOp op, Value a, Value b) {
    if (op.getOp())
      return combine(*op.getOp(), a, b);
    return cloneBlock(e, op.getBody().front(), {a, b}).front();
  }

  /// A word or two for each thread, and one more for the result. The barriers
  /// of one reduction make it safe for the next to use it again.
  Value scratch(Type word) {
    Value &memory = scratches[word];
    if (!memory)
      memory = kernel.addWorkgroupAttribution(
          MemRefType::get(threads() + 1, word, AffineMap(),
                          workgroupSpace(e.getContext())),
          e.getLoc());
    return memory;
  }

  int64_t threads() const { return int64_t(size[0]) * size[1] * size[2]; }

  Value reduceWorkgroup(gpu::AllReduceOp op) {
    Value value = op.getValue();
    Type type = value.getType();
    Value memory = scratch(bitsOf(e, value).elementType());
    auto at = [&](Int slot) { return fromBits(e, slot, e.getIndexType()); };
    auto get = [&](Int slot) {
      return Int(e, memref::LoadOp::create(e, memory, at(slot)));
    };
    auto put = [&](Int slot, Int code) {
      memref::StoreOp::create(e, code.value, memory, at(slot));
    };

    Int thread = 0;
    for (auto axis : {gpu::Dimension::z, gpu::Dimension::y, gpu::Dimension::x})
      if (size[unsigned(axis)] > 1)
        thread = thread * size[unsigned(axis)] + id<gpu::ThreadIdOp>(axis);
    Int count = threads();
    if (op.getOp() && hasInstruction(*op.getOp(), type) &&
        target.allows(Cap::GroupNonUniformArithmetic)) {
      Int partial = bitsOf(e, reduceSubgroup(*op.getOp(), value));
      Bool leads(e, spirv::GroupNonUniformElectOp::create(
                        e, e.getI1Type(), spirv::Scope::Subgroup));
      when(leads, [&] { put(id<gpu::SubgroupIdOp>(), partial); });
      count = id<gpu::NumSubgroupsOp>();
    } else {
      put(thread, bitsOf(e, value));
    }
    gpu::BarrierOp::create(e);
    when(thread == 0, [&] {
      put(threads(), repeat(
                         e, {get(0), 1},
                         [&](ArrayRef<Int> state) { return state[1] < count; },
                         [&](ArrayRef<Int> state) -> SmallVector<Int> {
                           Value sum =
                               combine(op, fromBits(e, state[0], type),
                                       fromBits(e, get(state[1]), type));
                           return {bitsOf(e, sum), state[1] + 1};
                         })[0]);
    });
    gpu::BarrierOp::create(e);
    return fromBits(e, get(threads()), type);
  }

  Emitter e;
  gpu::GPUFuncOp kernel;
  const Target &target;
  WorkgroupSize size;
  DenseMap<Type, Value> scratches;
};
} // namespace

int64_t widestCluster(gpu::GPUFuncOp kernel) {
  uint64_t widest = 1;
  kernel.walk([&](gpu::SubgroupReduceOp op) {
    if (uint64_t size = op.getClusterSize().value_or(1); size > 1)
      widest = std::max(widest, size * op.getClusterStride());
  });
  return std::min<uint64_t>(widest, INT32_MAX);
}

LogicalResult lowerCollectives(gpu::GPUFuncOp kernel, const Target &target,
                               WorkgroupSize size) {
  SmallVector<Operation *> ops;
  kernel.walk([&](Operation *op) {
    if (isa<gpu::AllReduceOp, gpu::SubgroupReduceOp, gpu::ShuffleOp,
            gpu::RotateOp, gpu::SubgroupBroadcastOp>(op))
      ops.push_back(op);
  });
  Collectives collectives(kernel, target, size);
  for (Operation *op : ops) {
    if (op->getNumRegions() && op->getRegion(0).getBlocks().size() > 1)
      return op->emitOpError("needs a body of one block");
    if (failed(collectives.lower(op)))
      return failure();
  }
  return success();
}

} // namespace mlir::spirv_ext
