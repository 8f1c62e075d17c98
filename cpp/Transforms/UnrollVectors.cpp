// Rewrites vector ops lane by lane. Drivers do the same to the few vector types
// that SPIR-V has, so nothing is lost, and any length and rank works. Only
// contiguous loads and stores stay vectors, since their width matters.

#include "Support/Limits.h"
#include "Support/Splitter.h"
#include "Transforms/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <map>

namespace mlir::spirv_ext {

using Point = SmallVector<int64_t>;

/// Visits the points of `shape` in row-major order.
static void forEachPoint(ArrayRef<int64_t> shape,
                         function_ref<void(const Point &)> visit) {
  Point strides = computeStrides(shape);
  for (int64_t lane = 0, n = ShapedType::getNumElements(shape); lane < n;
       ++lane)
    visit(delinearize(lane, strides));
}

static ArrayRef<int64_t> shapeOf(Value value) {
  auto type = dyn_cast<VectorType>(value.getType());
  return type ? type.getShape() : ArrayRef<int64_t>();
}

static int64_t laneAt(Value vector, ArrayRef<int64_t> point) {
  return linearize(point, computeStrides(shapeOf(vector)));
}

static Point toPoint(ArrayAttr array) {
  return llvm::map_to_vector(array.getAsRange<IntegerAttr>(),
                             [](IntegerAttr n) { return n.getInt(); });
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

  /// A scalar counts as one lane.
  Values partsOf(Value value) override {
    return isa<VectorType>(value.getType()) ? lanes[value] : Values{value};
  }

  void setParts(Value value, ValueRange parts) override {
    emitted += parts.size();
    if (isa<VectorType>(value.getType()))
      lanes[value] = parts;
    else
      value.replaceAllUsesWith(parts.front());
  }

  Value at(Value vector, ArrayRef<int64_t> point) {
    return isa<VectorType>(vector.getType())
               ? lanes[vector][laneAt(vector, point)]
               : vector;
  }

  LogicalResult rewrite(Operation *op) override {
    if (!touchesSplitType(op))
      return success();
    if (emitted > kMaxKernelOps)
      return tooLarge(op);
    if (op->hasTrait<OpTrait::Scalarizable>() ||
        isa<gpu::SubgroupReduceOp>(op) ||
        isa<vector::FMAOp, gpu::ShuffleOp>(op)) {
      unrollElementwise(op);
    } else if (succeeded(unrollMemoryAccess(op))) {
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
    } else if (std::optional<Values> result = rearrange(op)) {
      setParts(op->getResult(0), *result);
    } else if (isa<memref::LoadOp, memref::StoreOp>(op) ||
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

  void keepWhole(Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (isa<VectorType>(operand.get().getType()))
        operand.set(vector::FromElementsOp::create(e, operand.get().getType(),
                                                   partsOf(operand.get())));
    e.setInsertionPointAfter(op);
    for (Value result : op->getResults())
      if (isa<VectorType>(result.getType()))
        setParts(result, vector::ToElementsOp::create(e, result).getResults());
  }

  void unrollElementwise(Operation *op) {
    SmallVector<Values> results(op->getNumResults());
    forEachPoint(shapeOf(op->getResult(0)), [&](const Point &point) {
      Values operands;
      for (Value operand : op->getOperands())
        operands.push_back(at(operand, point));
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
    return total ? vector::makeArithReduction(e, e.getLoc(), kind, total, next,
                                              flags)
                 : next;
  }

  /// Adds `a * b` to `total`, in the type of `like`.
  Value accumulate(vector::CombiningKind kind, Value total, Value a, Value b,
                   Value like) {
    Type type = getElementTypeOrSelf(like);
    auto promote = [&](Value value) -> Value {
      if (value.getType() == type)
        return value;
      if (isa<FloatType>(type))
        return arith::ExtFOp::create(e, type, value);
      return arith::ExtSIOp::create(e, type, value);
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
      total = accumulate(op.getKind(), total, at(op.getLhs(), in(0)),
                         at(op.getRhs(), in(1)), total);
    });
    return totals;
  }

  /// The first lane of the slice of `vector` at `position`.
  Int firstLane(Value vector, ArrayRef<OpFoldResult> position) {
    Int lane = 0;
    for (auto [index, stride] :
         llvm::zip(position, computeStrides(shapeOf(vector)))) {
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
  std::optional<Values> rearrange(Operation *op) {
    if (op->getNumResults() != 1)
      return std::nullopt;
    Value result = op->getResult(0);
    Type element = getElementTypeOrSelf(result);
    auto each = [&](auto laneFor) {
      Values values;
      forEachPoint(shapeOf(result), [&](const Point &point) {
        values.push_back(laneFor(point));
      });
      return values;
    };
    auto mask = [&](auto bounds) {
      return each([&](const Point &point) {
        Bool inside = true;
        for (auto [dim, bound] : llvm::enumerate(bounds))
          inside = inside & (Int(point.empty() ? 0 : point[dim]) < bound);
        return emit(e, inside);
      });
    };

    return llvm::TypeSwitch<Operation *, std::optional<Values>>(op)
        .Case([&](arith::ConstantOp op) {
          auto elements = cast<DenseElementsAttr>(op.getValue());
          return each([&](const Point &point) {
            return e.constant(cast<TypedAttr>(
                elements.getValues<Attribute>()[laneAt(result, point)]));
          });
        })
        .Case([&](ub::PoisonOp) {
          return each([&](const Point &) { return fromBits(e, 0, element); });
        })
        .Case([&](vector::StepOp) {
          return each([&](const Point &point) {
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
        .Case([&](vector::ShapeCastOp op) { return partsOf(op.getSource()); })
        .Case([&](vector::BitCastOp op) { return bitcast(op); })
        .Case([&](vector::BroadcastOp op) {
          ArrayRef<int64_t> shape = shapeOf(op.getSource());
          return each([&](const Point &point) {
            Point from(point.end() - shape.size(), point.end());
            for (auto [index, size] : llvm::zip_equal(from, shape))
              index %= size;
            return at(op.getSource(), from);
          });
        })
        .Case([&](vector::TransposeOp op) {
          Point inverse = invertPermutationVector(op.getPermutation());
          return each([&](const Point &point) {
            return at(op.getVector(), applyPermutation(point, inverse));
          });
        })
        .Case([&](vector::ShuffleOp op) {
          Values both = partsOf(op.getV1()), values;
          llvm::append_range(both, partsOf(op.getV2()));
          int64_t row =
              ShapedType::getNumElements(shapeOf(result).drop_front());
          for (int64_t index : op.getMask())
            llvm::append_range(
                values,
                ArrayRef(both).slice(std::max<int64_t>(index, 0) * row, row));
          return values;
        })
        .Case([&](vector::InterleaveOp op) {
          return each([&](const Point &point) {
            int64_t lane = laneAt(result, point);
            return lanes[op->getOperand(lane % 2)][lane / 2];
          });
        })
        .Case([&](vector::ExtractOp op) {
          Values source = partsOf(op.getSource());
          Int first = firstLane(op.getSource(), op.getMixedPosition());
          size_t size = ShapedType::getNumElements(shapeOf(result));
          return each([&](const Point &point) {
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
          return each([&](const Point &point) {
            int64_t lane = laneAt(result, point), within = lane % source.size();
            return choose(first == lane - within, source[within],
                          at(op.getDest(), point));
          });
        })
        .Case([&](vector::ExtractStridedSliceOp op) {
          return each([&](Point point) {
            for (auto [index, offset] :
                 llvm::zip(point, toPoint(op.getOffsets())))
              index += offset;
            return at(op.getSource(), point);
          });
        })
        .Case([&](vector::InsertStridedSliceOp op) {
          Values values = partsOf(op.getDest());
          forEachPoint(shapeOf(op.getValueToStore()), [&](const Point &point) {
            Point to = toPoint(op.getOffsets());
            for (auto [index, step] :
                 llvm::zip(llvm::reverse(to), llvm::reverse(point)))
              index += step;
            values[laneAt(result, to)] = at(op.getValueToStore(), point);
          });
          return values;
        })
        .Case([&](vector::ReductionOp op) {
          Value total = op.getAcc();
          for (Value lane : partsOf(op.getVector()))
            total = combine(op.getKind(), total, lane, op.getFastmathAttr());
          return Values{total};
        })
        .Case([&](vector::MultiDimReductionOp op) {
          Values totals = partsOf(op.getAcc());
          forEachPoint(shapeOf(op.getSource()), [&](const Point &point) {
            Point kept;
            for (auto [dim, index] : llvm::enumerate(point))
              if (!llvm::is_contained(op.getReductionDims(), int64_t(dim)))
                kept.push_back(index);
            Value &total = totals[laneAt(result, kept)];
            total = combine(op.getKind(), total, at(op.getSource(), point));
          });
          return totals;
        })
        .Case([&](vector::OuterProductOp op) {
          return each([&](const Point &point) -> Value {
            Value a = at(op.getLhs(), point.front());
            Value b = at(op.getRhs(), point.back());
            Value total = op.getAcc() ? at(op.getAcc(), point) : nullptr;
            // The op promises to fuse a float product into its sum.
            if (total && isa<FloatType>(element) &&
                op.getKind() == vector::CombiningKind::ADD)
              return math::FmaOp::create(e, a, b, total);
            return accumulate(op.getKind(), total, a, b, a);
          });
        })
        .Default(std::nullopt);
  }

  /// Where the lanes of a vector lie in a memref, and which of them count.
  struct Access {
    Value memref;
    ValueRange indices;
    /// The dimension of the memref along each of the vector; -1 to broadcast.
    Point dims;
    Value mask = nullptr, offsets = nullptr;
    SmallVector<bool> inBounds = {};
    IntegerAttr alignment = nullptr;
    /// Whether only the lanes that count take up room in memory.
    bool isCompressed = false;
  };

  static Access minorAccess(Value memref, ValueRange indices, VectorType type) {
    Access access{memref, indices, {}};
    for (int64_t dim = 0; dim < type.getRank(); ++dim)
      access.dims.push_back(int64_t(indices.size()) - type.getRank() + dim);
    return access;
  }

  static Access transferAccess(VectorTransferOpInterface op) {
    Access access{op.getBase(), op.getIndices(), {}, op.getMask()};
    for (AffineExpr expr : op.getPermutationMap().getResults()) {
      auto dim = dyn_cast<AffineDimExpr>(expr);
      access.dims.push_back(dim ? int64_t(dim.getPosition()) : -1);
    }
    if (op.hasOutOfBoundsDim())
      access.inBounds = op.getInBoundsValues();
    return access;
  }

  /// Loads into `values`, or stores them. A lane that does not count is kept.
  void transfer(const Access &access, VectorType type, Values &values,
                bool isStore, bool maskFollowsMemory = false) {
    auto memrefType = cast<MemRefType>(access.memref.getType());
    bool isContiguous = !access.mask && access.inBounds.empty() &&
                        type.getRank() != 0 && access.dims.back() >= 0 &&
                        access.dims.back() == memrefType.getRank() - 1 &&
                        memrefType.isLastDimUnitStride();
    int64_t run = isContiguous ? type.getShape().back() : 1, lane = -1;
    Int taken = 0;
    forEachPoint(type.getShape(), [&](const Point &point) {
      if (++lane % run != 0)
        return;
      Values indices(access.indices);
      Bool counts = true;
      std::map<int64_t, int64_t> inMemoryOrder;
      for (auto [i, dim] : llvm::enumerate(access.dims)) {
        if (dim < 0)
          continue;
        inMemoryOrder[dim] = point[i];
        Int step =
            access.isCompressed ? resize(taken, e.getIndexType()) : point[i];
        indices[dim] = (Int(e, indices[dim]) + step).value;
        if (!access.inBounds.empty() && !access.inBounds[i])
          counts =
              counts &
              unsignedLess({e, indices[dim]},
                           {e, memref::DimOp::create(e, access.memref, dim)});
      }
      if (access.offsets)
        indices.back() =
            (Int(e, indices.back()) + resize({e, at(access.offsets, point)},
                                             e.getIndexType(),
                                             /*isSigned=*/true))
                .value;
      if (access.mask) {
        Point maskPoint = maskFollowsMemory
                              ? Point(llvm::make_second_range(inMemoryOrder))
                              : point;
        maskPoint.resize(shapeOf(access.mask).size());
        counts = counts & Bool(e, at(access.mask, maskPoint));
      }
      if (access.isCompressed)
        taken = taken + select(counts, 1, 0);
      transferRun(access, indices, counts,
                  MutableArrayRef(values).slice(lane, run),
                  type.getElementType(), isStore, lane == 0);
    });
  }

  void transferRun(const Access &access, ValueRange indices, Bool counts,
                   MutableArrayRef<Value> run, Type element, bool isStore,
                   bool isFirst) {
    auto type = VectorType::get(run.size(), element);
    auto perform = [&]() -> Values {
      if (run.size() == 1 && !isStore)
        return {memref::LoadOp::create(e, access.memref, indices)};
      if (run.size() == 1) {
        memref::StoreOp::create(e, run[0], access.memref, indices);
        return {};
      }
      IntegerAttr alignment = isFirst ? access.alignment : nullptr;
      if (isStore) {
        vector::StoreOp::create(e, vector::FromElementsOp::create(e, type, run),
                                access.memref, indices)
            .setAlignmentAttr(alignment);
        return {};
      }
      auto load = vector::LoadOp::create(e, type, access.memref, indices);
      load.setAlignmentAttr(alignment);
      return vector::ToElementsOp::create(e, load).getResults();
    };
    llvm::copy(branch(counts, perform,
                      [&] { return isStore ? Values() : Values(run); }),
               run.begin());
  }

  LogicalResult unrollMemoryAccess(Operation *op) {
    auto isScalarMemRef = [](Type type) {
      auto memref = dyn_cast<MemRefType>(type);
      return memref && !isa<VectorType>(memref.getElementType());
    };
    if (llvm::none_of(op->getOperandTypes(), isScalarMemRef))
      return failure();
    bool isTransfer = isa<VectorTransferOpInterface>(op);
    auto load = [&](const Access &access, Value fallback) {
      auto type = cast<VectorType>(op->getResult(0).getType());
      Values values = fallback ? partsOf(fallback) : Values{nullptr};
      values.resize(type.getNumElements(), Value(values.front()));
      transfer(access, type, values, /*isStore=*/false, isTransfer);
      setParts(op->getResult(0), values);
      return success();
    };
    auto store = [&](const Access &access, Value vector) {
      Values values = partsOf(vector);
      transfer(access, cast<VectorType>(vector.getType()), values,
               /*isStore=*/true, isTransfer);
      return success();
    };
    auto plain = [](auto op, Value mask = nullptr) {
      Access access =
          minorAccess(op.getBase(), op.getIndices(), op.getVectorType());
      access.mask = mask;
      access.alignment = op.getAlignmentAttr();
      return access;
    };
    auto compressed = [&](auto op) {
      Access access = plain(op, op.getMask());
      access.isCompressed = true;
      return access;
    };
    auto indexed = [](auto op) {
      return Access{
          op.getBase(), op.getOffsets(), {}, op.getMask(), op.getIndices()};
    };
    return llvm::TypeSwitch<Operation *, LogicalResult>(op)
        .Case([&](vector::LoadOp op) { return load(plain(op), nullptr); })
        .Case([&](vector::StoreOp op) {
          return store(plain(op), op.getValueToStore());
        })
        .Case([&](vector::MaskedLoadOp op) {
          return load(plain(op, op.getMask()), op.getPassThru());
        })
        .Case([&](vector::MaskedStoreOp op) {
          return store(plain(op, op.getMask()), op.getValueToStore());
        })
        .Case([&](vector::ExpandLoadOp op) {
          return load(compressed(op), op.getPassThru());
        })
        .Case([&](vector::CompressStoreOp op) {
          return store(compressed(op), op.getValueToStore());
        })
        .Case([&](vector::GatherOp op) {
          return load(indexed(op), op.getPassThru());
        })
        .Case([&](vector::ScatterOp op) {
          return store(indexed(op), op.getValueToStore());
        })
        .Case([&](vector::TransferReadOp op) {
          return load(transferAccess(op), op.getPadding());
        })
        .Case([&](vector::TransferWriteOp op) {
          return store(transferAccess(op), op.getVector());
        })
        .Default(failure());
  }

  DenseMap<Value, Values> lanes;
  int64_t emitted = 0;
};
} // namespace

LogicalResult unrollVectors(ModuleOp module) {
  for (auto kernels : module.getOps<gpu::GPUModuleOp>())
    for (auto kernel : kernels.getOps<gpu::GPUFuncOp>()) {
      for (BlockArgument argument : kernel.getArguments())
        if (isa<VectorType, TensorType>(argument.getType()))
          return emitError(argument.getLoc())
                 << "a kernel takes memrefs and scalars, not "
                 << argument.getType();
      if (failed(Unroller(kernel).run()))
        return failure();
    }
  return success();
}

} // namespace mlir::spirv_ext
