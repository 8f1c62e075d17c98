#include "Codegen/Evaluator.h"

#include "Analysis/Reductions.h"
#include "Support/Limits.h"
#include "Target/Layout.h"
#include "llvm/ADT/ScopeExit.h"

namespace mlir::spirv_ext {

static bool mayBeEmpty(Value tensor) {
  return constantOf(countOf(tensor)).value_or(0) == 0;
}

Values Evaluator::evaluate(ArrayRef<Element> elements,
                           function_ref<void()> whileLoading) {
  // An explicit stack, since a function may be a chain of thousands of ops.
  struct Task {
    Element element;
    std::optional<Recipe> recipe;
  };
  Memo own, &known = memo ? *memo : own;
  auto keyOf = [](Element element) {
    bool isScalar = !isTensor(element.tensor);
    return std::pair(element.tensor, (isScalar ? 0 : element.position).key());
  };
  std::vector<Task> stack, order;
  for (Element element : llvm::reverse(elements))
    stack.push_back({element, std::nullopt});
  while (!stack.empty() && context.work <= kMaxKernelOps) {
    Task task = std::move(stack.back());
    stack.pop_back();
    Element element = task.element;
    if (task.recipe) {
      order.push_back(std::move(task));
    } else if (!known.try_emplace(keyOf(element)).second) {
      continue;
    } else if (countOf(element.tensor) == 0) {
      known[keyOf(element)] = fromBits(e, 0, element.tensor.getType());
    } else if (auto row = context.perRow.find(element.tensor);
               row != context.perRow.end()) {
      known[keyOf(element)] = row->second[element.lane];
    } else if (context.buffers.contains(element.tensor)) {
      // All loads come ahead of all arithmetic, so that they overlap.
      known[keyOf(element)] = load(element);
    } else {
      ++context.work;
      Recipe recipe = plan(element);
      SmallVector<Element> reads = recipe.reads;
      stack.push_back({element, std::move(recipe)});
      for (Element read : llvm::reverse(reads))
        stack.push_back({{read.tensor, read.position, element.lane,
                          read.mayBeAbsent || element.mayBeAbsent},
                         std::nullopt});
    }
  }

  auto valueOf = [&](Element element) {
    // Past the limit the caller reports an error, and any value will do.
    return context.work > kMaxKernelOps
               ? fromBits(e, 0, element.tensor.getType())
               : known.at(keyOf(element));
  };
  if (whileLoading)
    whileLoading();
  Location outer = e.getLoc();
  for (Task &task : order) {
    if (context.work > kMaxKernelOps)
      break;
    e.setLoc(task.element.tensor.getLoc());
    Value value =
        task.recipe->compute(llvm::map_to_vector(task.recipe->reads, valueOf));
    known[keyOf(task.element)] = value;
  }
  e.setLoc(outer);
  return llvm::map_to_vector<4>(elements, valueOf);
}

Values Evaluator::evaluate(const LoopNest &nest, ArrayRef<SlicePoint> points,
                           function_ref<void()> whileLoading) {
  linalg::LinalgOp op = nest.op;
  SmallVector<Element> elements;
  for (const auto &[slice, point] : points) {
    for (OpOperand *input : slice->inputs)
      elements.push_back(nest.at(indexer, *input, point));
    for (Value captured : slice->captured)
      elements.push_back({captured, 0});
  }
  Values values = evaluate(elements, whileLoading), results;
  ArrayRef<Value> reads = values;
  for (const auto &[slice, point] : points) {
    IRMapping mapping;
    for (OpOperand *input : slice->inputs)
      mapping.map(op.getMatchingBlockArgument(input), reads.consume_front());
    for (Value captured : slice->captured)
      mapping.map(captured, reads.consume_front());
    for (Operation *each : slice->ops)
      cloneAsScalar(each, mapping, point);
    results.push_back(mapping.lookup(slice->value));
  }
  return results;
}

/// Loads the widest aligned chunk around the element; its neighbours reuse it.
Value Evaluator::load(Element element) {
  Value buffer = context.buffers.at(element.tensor);
  Type type = getElementTypeOrSelf(element.tensor);
  Index start = countOf(element.tensor) == 1 ? 0 : element.position;
  if (element.mayBeAbsent)
    start = indexer.clamp(start, indexer.evaluate(countOf(element.tensor)));
  const Staging &staging = context.staging;
  if (element.tensor == staging.tensor && start.base == staging.slot &&
      start.stride == staging.span && start.offset >= 0 &&
      start.offset < staging.span)
    return memref::LoadOp::create(
        e, staging.memory,
        fromBits(e, staging.first + start.offset, e.getIndexType()));
  int64_t size =
      std::gcd<int64_t>(start.stride, kWidestAccessBits / storageBits(type));
  if (size == 1 || isa<ComplexType>(type))
    return memref::LoadOp::create(e, buffer, indexer.toIndexType(start));
  int64_t lane = llvm::mod(start.offset, size);
  start.offset -= lane;
  Operation *&chunk = chunks[{buffer, start.key()}];
  if (!chunk)
    chunk = vector::ToElementsOp::create(
        e, vector::LoadOp::create(e, VectorType::get(size, type), buffer,
                                  indexer.toIndexType(start)));
  return chunk->getResult(lane);
}

Evaluator::Recipe Evaluator::plan(Element element) {
  Value value = element.tensor;
  Index position = element.position;
  Operation *op = value.getDefiningOp();
  if (!op)
    return {{}, [this, value](auto) { return context.scalars.lookup(value); }};
  auto forward = [](Element source) -> Recipe {
    return {{source}, [](ArrayRef<Value> reads) { return reads.front(); }};
  };
  return llvm::TypeSwitch<Operation *, Recipe>(op)
      .Case([&](linalg::LinalgOp op) { return planLinalg(op, element); })
      .Case<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(
          [&](auto op) { return forward({op.getSrc(), position}); })
      .Case([&](tensor::ExtractSliceOp op) {
        return forward({op.getSource(),
                        placeInWhole(op, op.getDroppedDims(),
                                     indexer.delinearize(position, shapeOf(op)),
                                     shapeOf(op.getSource()))});
      })
      .Case([&](tensor::InsertSliceOp op) {
        return planInsertSlice(op, position);
      })
      .Case([&](tensor::FromElementsOp op) -> Recipe {
        Recipe recipe{{}, [this, value, position](ArrayRef<Value> reads) {
                        Value chosen = fromBits(e, 0, value.getType());
                        for (auto [i, read] : llvm::enumerate(reads))
                          chosen = arith::SelectOp::create(
                              e, emit(e, indexer.toInt(position) == i), read,
                              chosen);
                        return chosen;
                      }};
        for (Value scalar : op.getElements())
          recipe.reads.push_back({scalar, 0});
        return recipe;
      })
      .Case([&](tensor::InsertOp op) -> Recipe {
        Recipe recipe{{}, [this, op, position](ArrayRef<Value> reads) mutable {
                        IRMapping mapping;
                        mapping.map(op->getOperands(), reads);
                        Int target = positionOf(op, op.getIndices(), mapping);
                        return arith::SelectOp::create(
                            e, emit(e, indexer.toInt(position) == target),
                            reads[0], reads[1]);
                      }};
        for (Value operand : op->getOperands())
          recipe.reads.push_back({operand, position});
        return recipe;
      })
      .Default([&](Operation *op) { return planCopy(op, element); });
}

/// For an op whose scalar form is a copy of itself or of its body.
Evaluator::Recipe Evaluator::planCopy(Operation *op, Element element) {
  // The element of an empty tensor does not depend on its sizes.
  bool hasOnlySizes = isa<tensor::EmptyOp, tensor::GenerateOp, SizeOp>(op);
  SmallVector<Value> used(valuesUsedBy(op, !hasOnlySizes).takeVector());
  Index position = isTensor(element.tensor) ? element.position : 0;
  Recipe recipe;
  for (Value value : used)
    recipe.reads.push_back(
        {value, position, 0, /*mayBeAbsent=*/!isTensor(element.tensor)});
  recipe.compute = [this, op, used, element](ArrayRef<Value> reads) {
    IRMapping mapping;
    mapping.map(used, reads);
    if (auto generate = dyn_cast<tensor::GenerateOp>(op)) {
      Block &body = generate.getBody().front();
      for (auto [argument, coordinate] : llvm::zip_equal(
               body.getArguments(),
               indexer.delinearize(element.position, shapeOf(generate))))
        mapping.map(argument, indexer.toIndexType(coordinate));
      return cloneBody(body, mapping, {}).front();
    }
    cloneAsScalar(op, mapping, {});
    return mapping.lookup(element.tensor);
  };
  return recipe;
}

Index Evaluator::indexOf(OpFoldResult index) {
  if (AffineExpr size = sizeOf(index, e.getContext()))
    return indexer.evaluate(size);
  auto value = cast<Value>(index);
  if (!offsets.contains(value)) {
    Index offset = indexer.fromValue({e, evaluate(Element{value, 0}).front()});
    offsets[value] = offset;
  }
  return offsets.at(value);
}

Index Evaluator::placeInWhole(OffsetSizeAndStrideOpInterface op,
                              const llvm::SmallBitVector &dropped,
                              ArrayRef<Index> inSlice,
                              ArrayRef<AffineExpr> shape) {
  Coordinates outer;
  for (auto [dim, offset, step] :
       llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
    Index distance = indexer.multiply(
        dropped[dim] ? 0 : inSlice.consume_front(), indexOf(step));
    outer.push_back(indexer.add(indexOf(offset), distance));
  }
  return indexer.linearize(outer, shape);
}

Evaluator::Recipe Evaluator::planInsertSlice(tensor::InsertSliceOp op,
                                             Index position) {
  Coordinates inner;
  Bool isInside = true;
  for (auto [dim, coordinate, offset, size, step] : llvm::enumerate(
           indexer.delinearize(position, shapeOf(op)), op.getMixedOffsets(),
           op.getMixedSizes(), op.getMixedStrides())) {
    Index start = indexOf(offset), count = indexOf(size),
          stride = indexOf(step);
    // A dimension that the slice covers keeps its coordinate, and so its lanes
    // stay neighbours.
    if (isZeroInteger(offset) && isOneInteger(step) &&
        sizeOf(size, e.getContext()) == shapeOf(op)[dim]) {
      if (!op.getDroppedDims()[dim])
        inner.push_back(coordinate);
      continue;
    }
    Int distance = indexer.toInt(coordinate) - indexer.toInt(start);
    auto [index, between] =
        indexer.divide(indexer.fromValue(max(distance, 0)), stride);
    isInside = isInside & (distance >= 0) & (indexer.toInt(between) == 0) &
               (indexer.toInt(index) < indexer.toInt(count));
    if (!op.getDroppedDims()[dim])
      inner.push_back(indexer.clamp(index, count));
  }
  Element source{op.getSource(),
                 indexer.linearize(inner, shapeOf(op.getSource())), 0,
                 mayBeEmpty(op.getSource())};
  return {{source, {op.getDest(), position}},
          [this, isInside](ArrayRef<Value> reads) -> Value {
            return arith::SelectOp::create(e, emit(e, isInside), reads[0],
                                           reads[1]);
          }};
}

SmallVector<Element> Evaluator::readsOfStep(const LoopNest &nest,
                                            ArrayRef<Index> point) {
  linalg::LinalgOp op = nest.op;
  SmallVector<Element> reads;
  for (OpOperand *input : op.getDpsInputOperands())
    if (op.payloadUsesValueFromOperand(input))
      reads.push_back(nest.at(indexer, *input, point));
  for (Value captured : valuesUsedBy(op, /*includeOperands=*/false))
    reads.push_back({captured, 0});
  return reads;
}

Values Evaluator::runStep(const LoopNest &nest, ArrayRef<Index> point,
                          ArrayRef<Value> &reads, ValueRange running) {
  linalg::LinalgOp op = nest.op;
  IRMapping mapping;
  for (OpOperand *input : op.getDpsInputOperands())
    if (op.payloadUsesValueFromOperand(input))
      mapping.map(op.getMatchingBlockArgument(input), reads.consume_front());
  for (Value captured : valuesUsedBy(op, /*includeOperands=*/false))
    mapping.map(captured, reads.consume_front());
  for (auto [init, value] : llvm::zip_equal(op.getDpsInitsMutable(), running))
    if (op.payloadUsesValueFromOperand(&init))
      mapping.map(op.getMatchingBlockArgument(&init), value);
  return cloneBody(*op.getBlock(), mapping, point);
}

/// A reduction gets here only if it is short enough to unroll.
Evaluator::Recipe Evaluator::planLinalg(linalg::LinalgOp op, Element element) {
  LoopNest nest(op);
  int64_t steps = *constantOf(product(nest.reductionShape, e.getContext()));
  Recipe recipe;
  Coordinates start = nest.point(indexer, element, 0);
  for (OpOperand &init : op.getDpsInitsMutable())
    if (steps == 0 || op.payloadUsesValueFromOperand(&init))
      recipe.reads.push_back(nest.at(indexer, init, start));
  SmallVector<Coordinates> points;
  for (int64_t step = 0; step < steps; ++step) {
    points.push_back(nest.point(indexer, element, step));
    llvm::append_range(recipe.reads, readsOfStep(nest, points.back()));
  }
  recipe.compute = [this, op, nest, points,
                    element](ArrayRef<Value> reads) mutable {
    Values running;
    for (OpOperand &init : op.getDpsInitsMutable())
      running.push_back(points.empty() || op.payloadUsesValueFromOperand(&init)
                            ? reads.consume_front()
                            : fromBits(e, 0, init.get().getType()));
    unsigned result = cast<OpResult>(element.tensor).getResultNumber();
    std::optional<Accumulation> sum = Accumulation::of(op, result);
    // So few steps make at most two blocks of the tree.
    static_assert(kShortReduction <= 2 * kBlockTerms);
    Value firstBlock;
    for (auto [step, point] : llvm::enumerate(points)) {
      if (step != 0 && int64_t(step) == blockTermsOf(op) && sum->isFloatSum())
        firstBlock = std::exchange(running[result], sum->identity(e));
      running = runStep(nest, point, reads, running);
    }
    return firstBlock ? sum->combine(e, firstBlock, running[result])
                      : running[result];
  };
  return recipe;
}

Values Evaluator::cloneBody(Block &body, IRMapping &mapping,
                            ArrayRef<Index> point) {
  for (Operation &op : body.without_terminator())
    cloneAsScalar(&op, mapping, point);
  return llvm::map_to_vector<4>(
      body.getTerminator()->getOperands(),
      [&](Value value) { return mapping.lookup(value); });
}

Int Evaluator::positionOf(Value tensor, ValueRange indices,
                          const IRMapping &mapping) {
  // We may be in a nested region, whose values `indexer` must not remember.
  Indexer local = indexer.forgetful();
  Shape shape = shapeOf(tensor);
  Int position = 0;
  for (auto [index, size] : llvm::zip_equal(indices, shape))
    position = position * local.toInt(local.evaluate(size)) +
               resize({e, mapping.lookup(index)}, 32);
  return local.toInt(
      local.clamp(local.fromValue(position), local.evaluate(countOf(tensor))));
}

/// The value of `op` if it is integer arithmetic on constants; or else null.
static IntegerAttr foldIntegers(Operation *op) {
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands()) {
    IntegerAttr constant;
    if (!matchPattern(operand, m_Constant(&constant)))
      return nullptr;
    operands.push_back(constant);
  }
  SmallVector<OpFoldResult> results;
  if (!isa<arith::AddIOp, arith::MulIOp, arith::IndexCastOp>(op) ||
      failed(op->fold(operands, results)) || results.empty())
    return nullptr;
  return dyn_cast_if_present<IntegerAttr>(dyn_cast<Attribute>(results[0]));
}

void Evaluator::cloneAsScalar(Operation *op, IRMapping &mapping,
                              ArrayRef<Index> point) {
  ++context.work;
  Location outer = e.getLoc();
  e.setLoc(op->getLoc());
  llvm::scope_exit restore([&] { e.setLoc(outer); });
  Value result = op->getNumResults() ? op->getResult(0) : Value();
  auto define = [&](Value value) { mapping.map(result, value); };
  auto defineIndex = [&](Int value) {
    define(fromBits(e, value, e.getIndexType()));
  };
  DenseElementsAttr splat;

  if (auto index = dyn_cast<linalg::IndexOp>(op))
    return defineIndex(indexer.forgetful().toInt(point[index.getDim()]));
  if (isa<SizeOp>(op)) {
    Indexer local = indexer.forgetful();
    return defineIndex(
        local.toInt(local.evaluate(sizeOf(result, e.getContext()))));
  }
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    // Only this element of the tensor is computed.
    Value tensor = extract.getTensor();
    Indexer local = indexer.forgetful();
    Index position =
        local.fromValue(positionOf(tensor, extract.getIndices(), mapping));
    bool mayBeAbsent = !context.buffers.contains(tensor) && mayBeEmpty(tensor);
    return define(Evaluator(context, local)
                      .evaluate(Element{tensor, position, 0, mayBeAbsent})
                      .front());
  }
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    auto report = [&] {
      memref::AtomicRMWOp::create(
          e, arith::AtomicRMWKind::minu,
          e.constant(op->getAttrOfType<IntegerAttr>(kNumberNote)), context.flag,
          fromBits(e, 0, e.getIndexType()));
      return Values();
    };
    return void(branch(!Bool(e, mapping.lookup(assertion.getArg())), report,
                       [] { return Values(); }));
  }
  if (isa<tensor::EmptyOp, ub::PoisonOp>(op) &&
      !isa<VectorType>(result.getType()))
    return define(fromBits(e, 0, result.getType()));
  if (isa<tensor::SplatOp, tensor::CastOp>(op))
    return define(mapping.lookup(op->getOperand(0)));
  if (isa<tensor::BitcastOp>(op))
    return define(fromBits(e, bitsOf(e, mapping.lookup(op->getOperand(0))),
                           result.getType()));
  if (result && isTensor(result) && matchPattern(result, m_Constant(&splat))) {
    auto element = splat.getSplatValue<Attribute>();
    if (auto pair = dyn_cast<ArrayAttr>(element))
      return define(
          complex::ConstantOp::create(e, splat.getElementType(), pair));
    return define(e.constant(cast<TypedAttr>(element)));
  }
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    for (OpOperand *operand : structured.getOpOperandsMatchingBBargs())
      mapping.map(structured.getMatchingBlockArgument(operand),
                  mapping.lookup(operand->get()));
    return mapping.map(op->getResults(),
                       cloneBody(*structured.getBlock(), mapping, point));
  }

  auto asScalar = [](Type type) {
    return isa<TensorType>(type) ? getElementTypeOrSelf(type) : type;
  };
  Operation *copy = e.cloneWithoutRegions(*op, mapping);
  removeNotes(copy);
  for (Value value : copy->getResults())
    value.setType(asScalar(value.getType()));
  // An unrolled index often makes a shift or a choice constant.
  if (IntegerAttr constant = foldIntegers(copy))
    return define(e.constant(constant));
  OpBuilder::InsertionGuard guard(e);
  for (auto [region, copiedRegion] :
       llvm::zip(op->getRegions(), copy->getRegions()))
    for (Block &block : region) {
      Block *copied = e.createBlock(&copiedRegion);
      for (BlockArgument argument : block.getArguments())
        mapping.map(argument, copied->addArgument(asScalar(argument.getType()),
                                                  argument.getLoc()));
      for (Operation &nested : block)
        cloneAsScalar(&nested, mapping, point);
    }
}

} // namespace mlir::spirv_ext
