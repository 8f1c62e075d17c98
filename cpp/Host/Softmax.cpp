#include "Host/Softmax.h"

#include "Host/Buffers.h"
#include "Numerics/Formats/Format.h"

namespace mlir::spirv_ext {

/// As a linalg op, so that it can follow the tree.
static Value sumOf(TensorBuilder &b, Value row, Type type,
                   function_ref<Value(Value)> term) {
  Value total = memref::AllocaOp::create(b, MemRefType::get({}, type));
  memref::StoreOp::create(b, emit(b, Real(0.0), type), total, ValueRange());
  int64_t rank = cast<MemRefType>(row.getType()).getRank();
  auto sum = linalg::GenericOp::create(
      b, row, total,
      ArrayRef{b.getMultiDimIdentityMap(rank),
               AffineMap::get(rank, 0, b.getContext())},
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::reduction));
  {
    OpBuilder::InsertionGuard guard(b);
    Block *body =
        b.createBlock(&sum.getRegion(), {}, {getElementTypeOrSelf(row), type},
                      {b.getLoc(), b.getLoc()});
    Value next = arith::AddFOp::create(b, term(body->getArgument(0)),
                                       body->getArgument(1));
    linalg::YieldOp::create(b, next);
  }
  return memref::LoadOp::create(b, total, ValueRange());
}

/// `first` is the position of the row's first element.
static void normalizeRow(TensorBuilder &b, linalg::SoftmaxOp op,
                         const Indices &first, Int length) {
  Type element = getElementTypeOrSelf(op.getInput());
  // The steps need a zero, a sign, and a NaN for the maximum to start from.
  const Format *format = Format::of(element);
  Type type = format->hasNaN() && format->isSigned() ? element : b.getF32Type();
  auto widened = [&](Value x) -> Value {
    return type == element ? x : arith::ExtFOp::create(b, type, x);
  };
  auto at = [&](Int index) {
    return b.valuesOf(with(first, op.getDimension(), index));
  };
  auto load = [&](Int index) -> Value {
    return memref::LoadOp::create(b, op.getInput(), at(index));
  };

  Value most = b.loop(
      0, length, emit(b, Real(NAN), type),
      [&](Int index, ValueRange earlier) -> Values {
        return {arith::MaxNumFOp::create(b, widened(load(index)), earlier[0])};
      })[0];
  auto power = [&](Value x) -> Value {
    return math::ExpOp::create(b, arith::SubFOp::create(b, widened(x), most));
  };
  Indices ones(first.size(), 1);
  Value row = memref::SubViewOp::create(
      b, op.getInput(), b.mixed(first),
      b.mixed(with(ones, op.getDimension(), length)), b.mixed(ones));
  Value total = sumOf(b, row, type, power);
  b.loop(0, length, {}, [&](Int index, ValueRange) {
    Value share = arith::DivFOp::create(b, power(load(index)), total);
    if (type != element)
      share = arith::TruncFOp::create(b, element, share);
    memref::StoreOp::create(b, share, op.getOutput(), at(index));
    return Values();
  });
}

void restateSoftmax(linalg::SoftmaxOp op) {
  // A later stage refuses any other.
  Type element = getElementTypeOrSelf(op.getInput());
  if (!isMemRef(op.getInput()) || !isMemRef(op.getOutput()) ||
      !Format::of(element) || element != getElementTypeOrSelf(op.getOutput()))
    return;
  TensorBuilder b(op);
  Indices sizes;
  for (OpFoldResult size : memref::getMixedSizes(b, b.getLoc(), op.getInput()))
    sizes.push_back(b.indexOf(size));
  Indices rows = with(sizes, op.getDimension(), 1);
  auto loop = scf::ParallelOp::create(b, b.valueOf(0), b.valueOf(product(rows)),
                                      b.valueOf(1));
  b.setInsertionPointToStart(loop.getBody());
  normalizeRow(b, op, unflatten({b, loop.getInductionVars().front()}, rows),
               sizes[op.getDimension()]);
  b.replace(op, {});
}

} // namespace mlir::spirv_ext
