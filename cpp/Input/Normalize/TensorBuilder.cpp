#include "Input/Normalize/TensorBuilder.h"
#include "Dialect/Program.h"
#include "Emit/Blocks.h"

namespace mlir::spirv_ext {

Int product(ArrayRef<Int> sizes) {
  Int count = 1;
  for (Int size : sizes)
    count = count * size;
  return count;
}

Int flatten(ArrayRef<Int> position, ArrayRef<Int> sizes) {
  Int number = 0;
  for (auto [index, size] : llvm::zip_equal(position, sizes))
    number = number * size + index;
  return number;
}

Indices unflatten(Int number, ArrayRef<Int> sizes) {
  Indices position(sizes.size(), 0);
  if (sizes.empty() || llvm::any_of(sizes, [](Int size) { return size.is(0); }))
    return position;
  for (size_t dim = sizes.size() - 1; dim != 0; --dim) {
    position[dim] = number % sizes[dim];
    number = number / sizes[dim];
  }
  position[0] = number;
  return position;
}

Indices with(ArrayRef<Int> indices, unsigned dim, Int index) {
  Indices result(indices);
  result[dim] = index;
  return result;
}

Indices without(ArrayRef<Int> indices, unsigned dim) {
  Indices result(indices);
  result.erase(result.begin() + dim);
  return result;
}

Indices inserting(ArrayRef<Int> indices, unsigned dim, Int index) {
  Indices result(indices);
  result.insert(result.begin() + dim, index);
  return result;
}

TensorBuilder::TensorBuilder(Operation *op) : Emitter(op) {
  setInsertionPoint(op);
}

Int TensorBuilder::indexOf(OpFoldResult integer) {
  if (std::optional<int64_t> known = getConstantIntValue(integer))
    return *known;
  return resize({*this, cast<Value>(integer)}, getIndexType(),
                /*isSigned=*/true);
}

Int TensorBuilder::checkedIndexOf(Value integer) {
  Int number(*this, integer);
  if (bitWidth(integer.getType()) > 32)
    number = select(unsignedLess(number, int64_t(1) << 31), number, -1);
  return resize(number, getIndexType(), /*isSigned=*/true);
}

SmallVector<Value> TensorBuilder::valuesOf(ArrayRef<Int> indices) {
  return llvm::map_to_vector(indices,
                             [&](Int index) { return valueOf(index); });
}

Int TensorBuilder::pick(Bool condition, Int a, Int b) {
  return select(condition, condition.value ? Int(*this, valueOf(a)) : a, b);
}

Value TensorBuilder::choose(Bool condition, Value a, Value b) {
  if (!condition.value)
    return condition.literal ? a : b;
  return arith::SelectOp::create(*this, condition.value, a, b);
}

SmallVector<OpFoldResult> TensorBuilder::mixed(ArrayRef<Int> indices) {
  // A negative literal stays a value, for the host to refuse.
  return llvm::map_to_vector(indices, [&](Int index) -> OpFoldResult {
    if (index.value || index.literal < 0)
      return valueOf(index);
    return getIndexAttr(index.literal);
  });
}

Indices TensorBuilder::sizesOf(Value tensor) {
  Indices sizes;
  for (auto [dim, size] :
       llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape()))
    sizes.push_back(
        ShapedType::isStatic(size)
            ? Int(size)
            : Int(*this, tensor::DimOp::create(*this, tensor, valueOf(dim))));
  return sizes;
}

void TensorBuilder::require(Bool condition, const Twine &message) {
  if (!condition.is(true))
    cf::AssertOp::create(*this, emit(*this, condition), message.str());
}

void TensorBuilder::requireEqual(ArrayRef<Int> a, ArrayRef<Int> b,
                                 const Twine &message) {
  for (auto [left, right] : llvm::zip_equal(a, b))
    require(left == right, message);
}

Value TensorBuilder::castTo(Type type, Value tensor) {
  if (tensor.getType() == type)
    return tensor;
  // Sizes that contradict each other are refused like those that turn out to.
  if (failed(verifyCompatibleShape(type, tensor.getType()))) {
    auto shaped = cast<RankedTensorType>(type);
    tensor = castTo(shaped.clone(SmallVector<int64_t>(shaped.getRank(),
                                                      ShapedType::kDynamic)),
                    tensor);
  }
  return tensor::CastOp::create(*this, type, tensor);
}

Value TensorBuilder::empty(ArrayRef<Int> sizes, Type element) {
  return tensor::EmptyOp::create(*this, mixed(sizes), element);
}

Value TensorBuilder::filled(ArrayRef<Int> sizes, Value element) {
  return linalg::FillOp::create(*this, element, empty(sizes, element.getType()))
      .getResult(0);
}

Value TensorBuilder::unread(ArrayRef<Int> sizes, Type element) {
  Value tensor = empty(sizes, element);
  tensor.getDefiningOp()->setDiscardableAttr(kUnreadNote, getUnitAttr());
  return tensor;
}

Value TensorBuilder::extract(Value tensor, ArrayRef<Int> position) {
  return tensor::ExtractOp::create(*this, tensor, valuesOf(position));
}

Value TensorBuilder::flat(Value tensor) {
  int64_t rank = cast<ShapedType>(tensor.getType()).getRank();
  if (rank == 1)
    return tensor;
  ReassociationIndices all(llvm::to_vector(llvm::seq(rank)));
  return tensor::CollapseShapeOp::create(*this, tensor,
                                         ArrayRef<ReassociationIndices>(all));
}

Value TensorBuilder::expand(Value tensor, ArrayRef<ReassociationIndices> groups,
                            ArrayRef<Int> sizes) {
  auto type = cast<RankedTensorType>(
      empty(sizes, getElementTypeOrSelf(tensor)).getType());
  tensor = castTo(
      tensor::CollapseShapeOp::inferCollapsedType(
          type, getSymbolLessAffineMaps(
                    convertReassociationIndicesToExprs(getContext(), groups))),
      tensor);
  return tensor::ExpandShapeOp::create(*this, type, tensor, groups,
                                       mixed(sizes));
}

Value TensorBuilder::slice(Value tensor, ArrayRef<Int> offsets,
                           ArrayRef<Int> sizes) {
  SmallVector<OpFoldResult> starts = mixed(offsets), counts = mixed(sizes);
  return tensor::ExtractSliceOp::create(*this, tensor, starts, counts,
                                        mixed(Indices(sizes.size(), 1)));
}

Value TensorBuilder::insert(Value piece, Value tensor, ArrayRef<Int> offsets) {
  SmallVector<OpFoldResult> starts = mixed(offsets),
                            counts = mixed(sizesOf(piece));
  return tensor::InsertSliceOp::create(*this, piece, tensor, starts, counts,
                                       mixed(Indices(offsets.size(), 1)));
}

Value TensorBuilder::generic(ValueRange inputs, Value dest,
                             ArrayRef<AffineMap> maps,
                             ArrayRef<utils::IteratorType> iterators,
                             function_ref<Value(ValueRange)> body) {
  auto op = linalg::GenericOp::create(*this, dest.getType(), inputs, dest, maps,
                                      iterators);
  // The region is filled only now: a constant needs its function around it.
  InsertionGuard guard(*this);
  Block *block = createBlock(&op.getRegion());
  for (Value operand : op->getOperands())
    block->addArgument(getElementTypeOrSelf(operand), getLoc());
  linalg::YieldOp::create(*this, body(block->getArguments()));
  return op.getResult(0);
}

Value TensorBuilder::combine(ValueRange inputs, Value dest,
                             function_ref<Value(ValueRange)> body) {
  auto rankOf = [](Value x) { return cast<ShapedType>(x.getType()).getRank(); };
  int64_t rank = rankOf(dest);
  if (!inputs.empty())
    rank = std::max(rank, rankOf(inputs.front()));
  SmallVector<AffineMap> maps;
  for (Value operand : llvm::concat<Value>(inputs, ValueRange(dest)))
    maps.push_back(
        AffineMap::getMinorIdentityMap(rank, rankOf(operand), getContext()));
  SmallVector iterators(rank, utils::IteratorType::parallel);
  if (rankOf(dest) < rank)
    iterators.front() = utils::IteratorType::reduction;
  return generic(inputs, dest, maps, iterators, body);
}

Value TensorBuilder::tabulate(ArrayRef<Int> sizes, Type type,
                              function_ref<Value(const Indices &)> element) {
  return combine({}, empty(sizes, type), [&](ValueRange) {
    Indices position;
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      position.push_back({*this, linalg::IndexOp::create(*this, dim)});
    return element(position);
  });
}

ValueRange TensorBuilder::update(Int lanes, ValueRange dests,
                                 function_ref<void(Int, ValueRange)> body) {
  auto op = UpdateOp::create(*this, dests.getTypes(), valueOf(lanes), dests);
  InsertionGuard guard(*this);
  Block *block = createBlock(&op.getRegion(), {}, getIndexType(), getLoc());
  for (Value dest : dests)
    block->addArgument(
        MemRefType::get(ShapedType::kDynamic, getElementTypeOrSelf(dest)),
        getLoc());
  body({*this, block->getArgument(0)}, block->getArguments().drop_front());
  return op.getResults();
}

Value TensorBuilder::load(Value memory, Int number) {
  return memref::LoadOp::create(*this, memory, valueOf(number));
}

void TensorBuilder::store(Value element, Value memory, Int number) {
  memref::StoreOp::create(*this, element, memory, valueOf(number));
}

Values TensorBuilder::loop(Int first, Int end, ValueRange state,
                           function_ref<Values(Int, ValueRange)> body) {
  if (!first.value && !end.value && end.literal - first.literal <= 1)
    return end.literal > first.literal ? body(first, state) : Values(state);
  SmallVector<Value> bounds = valuesOf({first, end, 1});
  auto op = scf::ForOp::create(*this, bounds[0], bounds[1], bounds[2], state,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(
      *this, body({*this, op.getInductionVar()}, op.getRegionIterArgs()));
  return op.getResults();
}

Values TensorBuilder::loopWhile(ValueRange state,
                                function_ref<Bool(ValueRange)> condition,
                                function_ref<Values(ValueRange)> body) {
  SmallVector<Type> types(state.getTypes());
  SmallVector<Location> places(types.size(), getLoc());
  auto op = scf::WhileOp::create(*this, types, state);
  InsertionGuard guard(*this);
  state = createBlock(&op.getBefore(), {}, types, places)->getArguments();
  scf::ConditionOp::create(*this, emit(*this, condition(state)), state);
  state = createBlock(&op.getAfter(), {}, types, places)->getArguments();
  scf::YieldOp::create(*this, body(state));
  return op.getResults();
}

void TensorBuilder::when(Bool condition, function_ref<void()> body) {
  if (!condition.value)
    return condition.literal ? body() : void();
  auto op = scf::IfOp::create(*this, condition.value, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  body();
}

Value TensorBuilder::call(Block &body, ValueRange arguments) {
  return cloneBlock(*this, body, arguments).front();
}

} // namespace mlir::spirv_ext
