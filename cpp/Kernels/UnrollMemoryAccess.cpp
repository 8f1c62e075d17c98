#include "Kernels/Lanes.h"

#include <map>

namespace mlir::spirv_ext {

namespace {
struct AccessUnroller {
  Emitter &e;
  Lanes &lanes;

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
            (Int(e, indices.back()) +
             resize({e, lanes.at(access.offsets, point)}, e.getIndexType(),
                    /*isSigned=*/true))
                .value;
      if (access.mask) {
        Point maskPoint = maskFollowsMemory
                              ? Point(llvm::make_second_range(inMemoryOrder))
                              : point;
        maskPoint.resize(vectorShape(access.mask).size());
        counts = counts & Bool(e, lanes.at(access.mask, maskPoint));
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

  LogicalResult unroll(Operation *op) {
    auto isScalarMemRef = [](Type type) {
      auto memref = dyn_cast<MemRefType>(type);
      return memref && !isa<VectorType>(memref.getElementType());
    };
    if (llvm::none_of(op->getOperandTypes(), isScalarMemRef))
      return failure();
    bool isTransfer = isa<VectorTransferOpInterface>(op);
    auto load = [&](const Access &access, Value fallback) {
      auto type = cast<VectorType>(op->getResult(0).getType());
      Values values = fallback ? lanes.of(fallback) : Values{nullptr};
      values.resize(type.getNumElements(), Value(values.front()));
      transfer(access, type, values, /*isStore=*/false, isTransfer);
      lanes.set(op->getResult(0), values);
      return success();
    };
    auto store = [&](const Access &access, Value vector) {
      Values values = lanes.of(vector);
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
};
} // namespace

LogicalResult unrollMemoryAccess(Emitter &emitter, Lanes &lanes,
                                 Operation *op) {
  return AccessUnroller{emitter, lanes}.unroll(op);
}

} // namespace mlir::spirv_ext
