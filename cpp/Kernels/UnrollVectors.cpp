// Rewrites vector ops lane by lane. Drivers do the same to the few vector types
// that SPIR-V has, so nothing is lost, and any length and rank works. Only
// contiguous loads and stores stay vectors, since their width matters, and the
// steps of a tile on OpenCL.

#include "Dialect/Program.h"
#include "Emit/Splitter.h"
#include "Emit/ToArith.h"
#include "Kernels/Lanes.h"
#include "Numerics/Formats/Format.h"
#include "Support/Limits.h"
#include "Support/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_UNROLLVECTORS
#include "Support/Passes.h.inc"

static Point toPoint(ArrayAttr array) {
  return llvm::map_to_vector(array.getAsRange<IntegerAttr>(),
                             [](IntegerAttr n) { return n.getInt(); });
}

/// The bits of the reduction of no elements.
static int64_t emptyReduction(vector::CombiningKind kind, Type type) {
  using Kind = vector::CombiningKind;
  const Format *format = Format::of(type);
  switch (kind) {
  case Kind::MUL:
    return format ? format->oneCode() : 1;
  case Kind::AND:
  case Kind::MINUI:
    return -1;
  case Kind::MINSI:
    return llvm::maxIntN(bitWidth(type));
  case Kind::MAXSI:
    return llvm::minIntN(bitWidth(type));
  case Kind::MINNUMF:
  case Kind::MAXNUMF:
    if (format->hasNaN())
      return format->nanCode();
    [[fallthrough]];
  case Kind::MINIMUMF:
  case Kind::MAXIMUMF: {
    int64_t top = format->maxCode() + format->hasInfinity();
    if (kind == Kind::MINNUMF || kind == Kind::MINIMUMF)
      return top;
    return format->isSigned() ? top | format->signMask() : 0;
  }
  default:
    return 0;
  }
}

/// Whether `op`, which has a vector, loads or stores it as one element.
static bool accessesWholeElement(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<memref::LoadOp, memref::StoreOp>([](auto) { return true; })
      .Case<vector::LoadOp, vector::StoreOp>([](auto op) {
        return op.getMemRefType().getElementType() == op.getVectorType();
      })
      .Default(false);
}

namespace {
class Unroller final : public Splitter {
public:
  using Splitter::Splitter;

private:
  std::optional<SmallVector<Type>> partTypes(Type type) override {
    if (auto vector = dyn_cast<VectorType>(type))
      return SmallVector<Type>(vector.getNumElements(),
                               vector.getElementType());
    return std::nullopt;
  }

  Values partsOf(Value value) override { return lanes.of(value); }
  void setParts(Value value, ValueRange parts) override {
    lanes.set(value, parts);
  }

  LogicalResult rewrite(Operation *op) override {
    if (!touchesSplitType(op))
      return success();
    if (lanes.total() > kMaxKernelOps)
      return tooLarge(op);
    if (op->removeAttr(kWholeNote)) {
      keepWhole(op);
      return success();
    }
    if (auto masking = dyn_cast<vector::MaskOp>(op)) {
      if (failed(unrollMasked(masking)))
        return failure();
    } else if (op->hasTrait<OpTrait::Scalarizable>() ||
               isa<vector::FMAOp, gpu::RotateOp, gpu::ShuffleOp,
                   gpu::SubgroupBroadcastOp, gpu::SubgroupReduceOp>(op)) {
      unrollElementwise(op);
    } else if (succeeded(unrollMemoryAccess(e, lanes, op))) {
      // Only the op itself is left to retire.
    } else if (auto contraction = dyn_cast<vector::ContractionOp>(op)) {
      Point bounds;
      contraction.getIterationBounds(bounds);
      if (ShapedType::getNumElements(bounds) > kMaxKernelOps)
        return tooLarge(op);
      setParts(contraction, contract(contraction, bounds));
    } else if (auto elements = dyn_cast<vector::ToElementsOp>(op)) {
      op->replaceAllUsesWith(partsOf(elements.getSource()));
    } else if (auto pairs = dyn_cast<vector::DeinterleaveOp>(op)) {
      Values halves[2];
      for (auto [lane, value] : llvm::enumerate(partsOf(pairs.getSource())))
        halves[lane % 2].push_back(value);
      setParts(pairs.getRes1(), halves[0]);
      setParts(pairs.getRes2(), halves[1]);
    } else if (std::optional<Values> result = lanesOfResult(op)) {
      setParts(op->getResult(0), *result);
    } else if (accessesWholeElement(op) ||
               isa_and_present<spirv::SPIRVDialect>(op->getDialect())) {
      keepWhole(op);
      return success();
    } else {
      return op->emitOpError("is not supported in a kernel");
    }
    retire(op);
    return success();
  }

  static LogicalResult tooLarge(Operation *op) {
    return op->emitOpError() << "takes its kernel past " << kMaxKernelOps
                             << " ops once vectors are unrolled";
  }

  /// Memory accesses have taken their masks as operands by now.
  LogicalResult unrollMasked(vector::MaskOp op) {
    Operation *masked = op.getMaskableOp();
    if (!isa_and_present<vector::ReductionOp, vector::MultiDimReductionOp,
                         vector::ContractionOp, vector::OuterProductOp>(masked))
      return op.emitOpError("must hold a memory access or a reduction");
    if (failed(rewrite(masked)))
      return failure();
    setParts(op.getResult(0),
             partsOf(op.getMaskBlock()->getTerminator()->getOperand(0)));
    return success();
  }

  /// Whether the mask around `op`, if any, keeps `point` of its loops.
  Bool isKept(Operation *op, ArrayRef<int64_t> point) {
    auto masking = dyn_cast<vector::MaskOp>(op->getParentOp());
    return masking ? Bool(e, lanes.at(masking.getMask(), point)) : Bool(true);
  }

  void keepWhole(Operation *op) {
    // A memref of vectors gives and takes lanes.
    bool isAccess = accessesWholeElement(op);
    if (!isAccess)
      kept.insert(op);
    for (OpOperand &operand : op->getOpOperands())
      if (isa<VectorType>(operand.get().getType()) &&
          (isAccess || !kept.contains(operand.get().getDefiningOp())))
        operand.set(vector::FromElementsOp::create(e, operand.get().getType(),
                                                   partsOf(operand.get())));
    e.setInsertionPointAfter(op);
    for (Value result : op->getResults())
      if (isa<VectorType>(result.getType()))
        setParts(result, vector::ToElementsOp::create(e, result).getResults());
  }

  void unrollElementwise(Operation *op) {
    SmallVector<Values> results(op->getNumResults());
    forEachPoint(vectorShape(op->getResult(0)), [&](const Point &point) {
      Values operands;
      for (Value operand : op->getOperands())
        operands.push_back(lanes.at(operand, point));
      Operation *copy = isa<vector::FMAOp>(op)
                            ? math::FmaOp::create(e, operands)
                            : e.cloneWithoutRegions(*op);
      copy->setOperands(operands);
      for (OpResult result : copy->getResults()) {
        result.setType(getElementTypeOrSelf(result));
        results[result.getResultNumber()].push_back(result);
      }
    });
    for (auto [result, parts] : llvm::zip_equal(op->getResults(), results))
      setParts(result, parts);
  }

  Value combine(vector::CombiningKind kind, Value total, Value next,
                arith::FastMathFlagsAttr flags = nullptr) {
    return total ? emitCombination(e, kind, total, next, flags) : next;
  }

  /// Adds `a * b` to `total`, in the type of `like`.
  Value accumulate(vector::CombiningKind kind, Value total, Value a, Value b,
                   Value like) {
    Type type = getElementTypeOrSelf(like);
    auto promote = [&](Value value) {
      return convertScalarToDtype(e, e.getLoc(), value, type,
                                  /*isUnsignedCast=*/false);
    };
    return combine(kind, total,
                   combine(vector::CombiningKind::MUL, promote(a), promote(b)));
  }

  Values contract(vector::ContractionOp op, ArrayRef<int64_t> bounds) {
    Values totals = partsOf(op.getAcc());
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    forEachPoint(bounds, [&](const Point &point) {
      auto in = [&](int i) {
        return applyPermutationMap<int64_t>(maps[i], point);
      };
      Value &total = totals[laneAt(op.getAcc(), in(2))];
      Value next = accumulate(op.getKind(), total, lanes.at(op.getLhs(), in(0)),
                              lanes.at(op.getRhs(), in(1)), total);
      total = choose(isKept(op, point), next, total);
    });
    return totals;
  }

  /// The first lane of the slice of `vector` at `position`.
  Int firstLane(Value vector, ArrayRef<OpFoldResult> position) {
    Int lane = 0;
    for (auto [index, stride] :
         llvm::zip(position, computeStrides(vectorShape(vector)))) {
      std::optional<int64_t> known = getConstantIntValue(index);
      lane = lane + (known ? Int(*known) : Int(e, cast<Value>(index))) * stride;
    }
    return lane;
  }

  Value choose(Bool condition, Value a, Value b) {
    if (!condition.value)
      return condition.literal ? a : b;
    return arith::SelectOp::create(e, condition.value, a, b);
  }

  Values bitcast(vector::BitCastOp op) {
    Values source = partsOf(op.getSource());
    Type type = op.getType().getElementType();
    int64_t from = bitWidth(op.getSource().getType()), to = bitWidth(type);
    unsigned wide = std::max(from, to) <= 32 ? 32 : 64;
    Values result;
    for (int64_t start = 0; start < from * int64_t(source.size());
         start += to) {
      Int joined = 0;
      for (int64_t lane = start / from; lane * from < start + to; ++lane) {
        Int part = resize(bitsOf(e, source[lane]), wide);
        int64_t offset = lane * from - start;
        joined = joined | (offset < 0 ? part >> -offset : part << offset);
      }
      result.push_back(fromBits(e, joined, type));
    }
    return result;
  }

  /// The lanes of the one result of an op that touches no memory.
  std::optional<Values> lanesOfResult(Operation *op) {
    if (op->getNumResults() != 1)
      return std::nullopt;
    if (std::optional<Values> made = create(op))
      return made;
    if (std::optional<Values> moved = rearrange(op))
      return moved;
    return reduce(op);
  }

  static Values each(Value vector, function_ref<Value(const Point &)> laneFor) {
    Values values;
    forEachPoint(vectorShape(vector),
                 [&](const Point &point) { values.push_back(laneFor(point)); });
    return values;
  }

  /// For the ops that make a vector from no other.
  std::optional<Values> create(Operation *op) {
    Value result = op->getResult(0);
    Type element = getElementTypeOrSelf(result);
    auto mask = [&](auto bounds) {
      return each(result, [&](const Point &point) {
        Bool inside = true;
        for (auto [dim, bound] : llvm::enumerate(bounds))
          inside = inside & (Int(point.empty() ? 0 : point[dim]) < bound);
        return emit(e, inside);
      });
    };

    return llvm::TypeSwitch<Operation *, std::optional<Values>>(op)
        .Case([&](arith::ConstantOp op) {
          auto elements = cast<DenseElementsAttr>(op.getValue());
          return each(result, [&](const Point &point) {
            return e.constant(cast<TypedAttr>(
                elements.getValues<Attribute>()[laneAt(result, point)]));
          });
        })
        .Case([&](ub::PoisonOp) {
          return each(result,
                      [&](const Point &) { return fromBits(e, 0, element); });
        })
        .Case([&](vector::StepOp) {
          return each(result, [&](const Point &point) {
            return fromBits(e, point[0], element);
          });
        })
        .Case([&](vector::ConstantMaskOp op) {
          return mask(op.getMaskDimSizes());
        })
        .Case([&](vector::CreateMaskOp op) {
          return mask(llvm::map_to_vector(op.getOperands(),
                                          [&](Value n) { return Int(e, n); }));
        })
        .Case(
            [&](vector::FromElementsOp op) { return Values(op.getElements()); })
        .Default(std::nullopt);
  }

  /// For the ops that only move lanes.
  std::optional<Values> rearrange(Operation *op) {
    Value result = op->getResult(0);
    return llvm::TypeSwitch<Operation *, std::optional<Values>>(op)
        .Case([&](vector::ShapeCastOp op) { return partsOf(op.getSource()); })
        .Case([&](vector::BitCastOp op) { return bitcast(op); })
        .Case([&](vector::BroadcastOp op) {
          ArrayRef<int64_t> shape = vectorShape(op.getSource());
          return each(result, [&](const Point &point) {
            Point from(point.end() - shape.size(), point.end());
            for (auto [index, size] : llvm::zip_equal(from, shape))
              index %= size;
            return lanes.at(op.getSource(), from);
          });
        })
        .Case([&](vector::TransposeOp op) {
          Point inverse = invertPermutationVector(op.getPermutation());
          return each(result, [&](const Point &point) {
            return lanes.at(op.getVector(), applyPermutation(point, inverse));
          });
        })
        .Case([&](vector::ShuffleOp op) {
          Values both = partsOf(op.getV1()), values;
          llvm::append_range(both, partsOf(op.getV2()));
          int64_t row =
              ShapedType::getNumElements(vectorShape(result).drop_front());
          for (int64_t index : op.getMask())
            llvm::append_range(
                values,
                ArrayRef(both).slice(std::max<int64_t>(index, 0) * row, row));
          return values;
        })
        .Case([&](vector::InterleaveOp op) {
          return each(result, [&](const Point &point) {
            int64_t lane = laneAt(result, point);
            return partsOf(op->getOperand(lane % 2))[lane / 2];
          });
        })
        .Case([&](vector::ExtractOp op) {
          Values source = partsOf(op.getSource());
          Int first = firstLane(op.getSource(), op.getMixedPosition());
          size_t size = ShapedType::getNumElements(vectorShape(result));
          return each(result, [&](const Point &point) {
            int64_t lane = laneAt(result, point);
            Value chosen = source[lane];
            for (size_t start = size; start < source.size(); start += size)
              chosen = choose(first == start, source[start + lane], chosen);
            return chosen;
          });
        })
        .Case([&](vector::InsertOp op) {
          Values source = partsOf(op.getValueToStore());
          Int first = firstLane(result, op.getMixedPosition());
          return each(result, [&](const Point &point) {
            int64_t lane = laneAt(result, point), within = lane % source.size();
            return choose(first == lane - within, source[within],
                          lanes.at(op.getDest(), point));
          });
        })
        .Case([&](vector::ExtractStridedSliceOp op) {
          return each(result, [&](Point point) {
            for (auto [index, offset] :
                 llvm::zip(point, toPoint(op.getOffsets())))
              index += offset;
            return lanes.at(op.getSource(), point);
          });
        })
        .Case([&](vector::InsertStridedSliceOp op) {
          Values values = partsOf(op.getDest());
          forEachPoint(
              vectorShape(op.getValueToStore()), [&](const Point &point) {
                Point to = toPoint(op.getOffsets());
                for (auto [index, step] :
                     llvm::zip(llvm::reverse(to), llvm::reverse(point)))
                  index += step;
                values[laneAt(result, to)] =
                    lanes.at(op.getValueToStore(), point);
              });
          return values;
        })
        .Default(std::nullopt);
  }

  /// For the ops that combine lanes.
  std::optional<Values> reduce(Operation *op) {
    Value result = op->getResult(0);
    Type element = getElementTypeOrSelf(result);
    return llvm::TypeSwitch<Operation *, std::optional<Values>>(op)
        .Case([&](vector::ReductionOp op) {
          Bool hasBegun = bool(op.getAcc());
          Value total =
              op.getAcc()
                  ? op.getAcc()
                  : fromBits(e, emptyReduction(op.getKind(), element), element);
          forEachPoint(vectorShape(op.getVector()), [&](const Point &point) {
            Value next = lanes.at(op.getVector(), point);
            next = choose(
                hasBegun,
                combine(op.getKind(), total, next, op.getFastmathAttr()), next);
            total = choose(isKept(op, point), next, total);
            hasBegun = hasBegun | isKept(op, point);
          });
          return Values{total};
        })
        .Case([&](vector::MultiDimReductionOp op) {
          Values totals = partsOf(op.getAcc());
          forEachPoint(vectorShape(op.getSource()), [&](const Point &point) {
            Point kept;
            for (auto [dim, index] : llvm::enumerate(point))
              if (!llvm::is_contained(op.getReductionDims(), int64_t(dim)))
                kept.push_back(index);
            Value &total = totals[laneAt(result, kept)];
            Value next =
                combine(op.getKind(), total, lanes.at(op.getSource(), point));
            total = choose(isKept(op, point), next, total);
          });
          return totals;
        })
        .Case([&](vector::OuterProductOp op) {
          return each(result, [&](const Point &point) -> Value {
            Value a = lanes.at(op.getLhs(), point.front());
            Value b = lanes.at(op.getRhs(), point.back());
            Value total = op.getAcc() ? lanes.at(op.getAcc(), point) : nullptr;
            // The op promises to fuse a float product into its sum.
            bool isFused = total && isa<FloatType>(element) &&
                           op.getKind() == vector::CombiningKind::ADD;
            Value next = isFused ? math::FmaOp::create(e, a, b, total)
                                 : accumulate(op.getKind(), total, a, b, a);
            return total ? choose(isKept(op, point), next, total) : next;
          });
        })
        .Default(std::nullopt);
  }

  Lanes lanes;
  /// The ops that still make vectors.
  DenseSet<Operation *> kept;
};

/// Takes the vectors of a tile out of the tuples that kept them whole. Intel's
/// compiler crashes on a loop that carries them in any aggregate.
class Unwrapper final : public Splitter {
public:
  using Splitter::Splitter;

private:
  std::optional<SmallVector<Type>> partTypes(Type type) override {
    if (auto tuple = dyn_cast<TupleType>(type))
      return SmallVector<Type>(tuple.getTypes());
    return std::nullopt;
  }

  Values partsOf(Value value) override { return contents.lookup(value); }
  void setParts(Value value, ValueRange parts) override {
    contents[value] = parts;
  }

  LogicalResult rewrite(Operation *op) override {
    if (!touchesSplitType(op))
      return success();
    if (!isa<UnrealizedConversionCastOp>(op) || op->getNumOperands() != 1 ||
        op->getNumResults() != 1)
      return op->emitOpError("is not supported in a kernel");
    if (isa<TupleType>(op->getResult(0).getType()))
      setParts(op->getResult(0), op->getOperands());
    else
      op->replaceAllUsesWith(partsOf(op->getOperand(0)));
    retire(op);
    return success();
  }

  DenseMap<Value, Values> contents;
};
} // namespace

static LogicalResult unrollVectors(gpu::GPUFuncOp kernel) {
  for (BlockArgument argument : kernel.getArguments())
    if (isa<VectorType, TensorType, TupleType>(argument.getType()))
      return emitError(argument.getLoc())
             << "a kernel takes memrefs and scalars, not "
             << argument.getType();
  return success(succeeded(Unroller(kernel).run()) &&
                 succeeded(Unwrapper(kernel).run()));
}

namespace {
struct UnrollVectorsPass final : impl::UnrollVectorsBase<UnrollVectorsPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto kernel : getOperation().getOps<gpu::GPUFuncOp>())
      if (failed(unrollVectors(kernel)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
