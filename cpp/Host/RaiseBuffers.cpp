// Follows the content of each array through a host function as a tensor. A view
// is read by slicing that tensor, and written by inserting into it. So linalg
// on buffers gets the fusion and the schedules that it has on tensors.

#include "Dialect/Program.h"
#include "Host/Buffers.h"
#include "Input/Normalize/Simplify.h"
#include "Shapes/Traits.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-raise-buffers"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_RAISEBUFFERS
#include "Support/Passes.h.inc"

/// The memrefs that `op` itself changes.
static Values writtenBy(Operation *op) {
  Values written;
  if (auto dps = dyn_cast<DestinationStyleOpInterface>(op))
    llvm::copy_if(dps.getDpsInits(), std::back_inserter(written), isMemRef);
  else if (isa<memref::CopyOp, memref::StoreOp>(op))
    written.push_back(op->getOperand(1));
  return written;
}

static Value transposed(TensorBuilder &b, Value tensor, AffineMap permutation) {
  auto order = llvm::map_to_vector(
      llvm::seq(permutation.getNumResults()),
      [&](unsigned dim) -> int64_t { return permutation.getDimPosition(dim); });
  Value dest = b.empty(applyPermutationMap<Int>(permutation, b.sizesOf(tensor)),
                       getElementTypeOrSelf(tensor));
  return linalg::TransposeOp::create(b, tensor, dest, order)->getResult(0);
}

namespace {
class Raiser {
public:
  /// Adds the ops that it has replaced to `raised`. They, and the old
  /// arguments, must stay as long as it lives.
  Raiser(func::FuncOp function, SmallVectorImpl<Operation *> &raised)
      : function(function), b(function), raised(raised) {}

  LogicalResult run() {
    Block &body = function.front();
    SmallVector<BlockArgument> arguments(body.getArguments());
    for (BlockArgument argument : arguments) {
      Value raised = body.addArgument(
          isMemRef(argument) ? tensorTypeOf(argument) : argument.getType(),
          argument.getLoc());
      if (isMemRef(argument))
        contents[argument] = raised;
      else
        argument.replaceAllUsesWith(raised);
    }
    SetVector<Value> changed = changedIn(function);
    if (failed(raise(body)))
      return failure();

    Operation *exit = body.getTerminator();
    SmallVector<int32_t> numbers;
    for (Value argument : changed) {
      numbers.push_back(cast<BlockArgument>(argument).getArgNumber());
      exit->insertOperands(exit->getNumOperands(), contents[argument]);
    }
    if (!numbers.empty())
      function->setAttr(kChangedNote, b.getDenseI32ArrayAttr(numbers));
    return success();
  }

private:
  /// Of the arrays that exist ahead of `root`.
  SetVector<Value> changedIn(Operation *root) const {
    SetVector<Value> changed;
    root->walk([&](Operation *op) {
      for (Value memref : writtenBy(op))
        if (contents.contains(rootOf(memref)))
          changed.insert(rootOf(memref));
    });
    return changed;
  }

  Value read(Value memref) {
    Operation *op = memref.getDefiningOp();
    if (!isViewOp(op))
      return contents.at(memref);
    Value source = read(op->getOperand(0));
    RankedTensorType type = tensorTypeOf(memref);
    if (auto view = dyn_cast<memref::SubViewOp>(op))
      source = tensor::ExtractSliceOp::create(
          b, type, source, view.getMixedOffsets(), view.getMixedSizes(),
          view.getMixedStrides());
    else if (auto view = dyn_cast<memref::CollapseShapeOp>(op))
      source = tensor::CollapseShapeOp::create(b, type, source,
                                               view.getReassociationIndices());
    else if (auto view = dyn_cast<memref::ExpandShapeOp>(op))
      source = tensor::ExpandShapeOp::create(b, type, source,
                                             view.getReassociationIndices(),
                                             view.getMixedOutputShape());
    else if (auto view = dyn_cast<memref::TransposeOp>(op))
      source = transposed(b, source, view.getPermutation());
    return b.castTo(type, source);
  }

  void write(Value memref, Value tensor) {
    tensor = b.castTo(tensorTypeOf(memref), tensor);
    Operation *op = memref.getDefiningOp();
    if (!isViewOp(op)) {
      contents[memref] = tensor;
      return;
    }
    Value source = op->getOperand(0);
    if (auto view = dyn_cast<memref::SubViewOp>(op))
      tensor = tensor::InsertSliceOp::create(
          b, tensor, read(source), view.getMixedOffsets(), view.getMixedSizes(),
          view.getMixedStrides());
    else if (auto view = dyn_cast<memref::CollapseShapeOp>(op))
      tensor = b.expand(tensor, view.getReassociationIndices(),
                        b.sizesOf(read(source)));
    else if (auto view = dyn_cast<memref::ExpandShapeOp>(op))
      tensor = tensor::CollapseShapeOp::create(b, tensorTypeOf(source), tensor,
                                               view.getReassociationIndices());
    else if (auto view = dyn_cast<memref::TransposeOp>(op))
      tensor = transposed(b, tensor, inversePermutation(view.getPermutation()));
    write(source, tensor);
  }

  /// A copy takes the shape of its source, which must be that of its target.
  void overwrite(Value memref, Value tensor) {
    if (!tensor.getDefiningOp<RunOp>())
      b.requireEqual(b.sizesOf(tensor), b.sizesOf(read(memref)),
                     "a copy needs equal sizes");
    write(memref, tensor);
  }

  LogicalResult raise(Block &block) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block)))
      if (failed(isControlFlow(op) ? raiseFlow(op) : raiseOp(op)))
        return failure();
    return success();
  }

  /// A loop or a branch carries the contents of the arrays that it changes.
  LogicalResult raiseFlow(Operation *op) {
    SetVector<Value> changed = changedIn(op);
    auto current = [&] {
      return llvm::map_to_vector(changed,
                                 [&](Value root) { return contents.at(root); });
    };
    bool isLoop = !isa<scf::IfOp>(op);
    OperationState state(op->getLoc(), op->getName(), op->getOperands(),
                         op->getResultTypes(), op->getAttrs());
    SmallVector<Value> before = current();
    state.addTypes(ValueRange(before).getTypes());
    if (isLoop)
      state.addOperands(before);
    OpBuilder plain(op);
    for (Region &region : op->getRegions()) {
      if (region.empty() && changed.empty())
        continue;
      if (region.empty())
        scf::IfOp::ensureTerminator(region, plain, op->getLoc());
      for (auto [root, content] : llvm::zip_equal(changed, before))
        contents[root] =
            isLoop ? region.addArgument(content.getType(), root.getLoc())
                   : content;
      if (failed(raise(region.front())))
        return failure();
      Operation *exit = region.front().getTerminator();
      exit->insertOperands(exit->getNumOperands(), current());
    }
    if (changed.empty())
      return success();
    for (Region &region : op->getRegions())
      state.addRegion()->takeBody(region);
    ValueRange results = plain.create(state)->getResults();
    op->replaceAllUsesWith(results.drop_back(changed.size()));
    op->erase();
    for (auto [root, content] :
         llvm::zip_equal(changed, results.take_back(changed.size())))
      contents[root] = content;
    return success();
  }

  void raiseDestinationStyle(DestinationStyleOpInterface op) {
    Values operands;
    for (Value operand : op->getOperands())
      operands.push_back(isMemRef(operand) ? read(operand) : operand);
    SmallVector<Type> types(
        ValueRange(operands).take_back(op.getNumDpsInits()).getTypes());
    OperationState state(op->getLoc(), op->getName(), operands, types,
                         op->getAttrs());
    for (Region &region : op->getRegions())
      state.addRegion()->takeBody(region);
    for (auto [memref, result] :
         llvm::zip_equal(op.getDpsInits(), b.create(state)->getResults()))
      write(memref, result);
  }

  LogicalResult raiseOp(Operation *op) {
    if (auto run = dyn_cast<RunOp>(op))
      for (Value dest : run.getDests())
        if (auto empty = dest.getDefiningOp<tensor::EmptyOp>())
          empty->setAttr(kUnreadNote, UnitAttr::get(op->getContext()));
    // The body of an op on tensors may read memrefs.
    if (!touchesMemRefs(op) &&
        !isa_and_present<bufferization::BufferizationDialect>(op->getDialect()))
      return success(isa<UpdateOp>(op) ||
                     llvm::all_of(op->getRegions(), [&](Region &region) {
                       if (!changedIn(op).empty())
                         return succeeded(op->emitOpError(
                             "works on tensors, so it cannot change a memref"));
                       return region.empty() ||
                              succeeded(raise(region.front()));
                     }));
    raised.push_back(op);
    if (isViewOp(op) && llvm::all_of(op->getResults().drop_front(),
                                     std::mem_fn(&Value::use_empty)))
      return success();
    for (Value memref : llvm::make_filter_range(op->getOperands(), isMemRef))
      if (!isRaisable(memref) || !contents.contains(rootOf(memref)))
        return op->emitOpError(
            "is not supported on this view in a host function");
    for (Value memref : writtenBy(op))
      if (rootOf(memref).getDefiningOp<DataOp>())
        return op->emitOpError("changes a constant global");

    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    auto give = [&](Value value) {
      op->getResult(0).replaceAllUsesWith(value);
    };
    return llvm::TypeSwitch<Operation *, LogicalResult>(op)
        .Case<memref::AllocOp, memref::AllocaOp>([&](auto op) {
          if (isRaisable(op))
            contents[op] = tensor::EmptyOp::create(b, tensorTypeOf(op),
                                                   op.getDynamicSizes());
          return success();
        })
        .Case([&](DataOp op) {
          contents[op] =
              arith::ConstantOp::create(b, cast<TypedAttr>(op.getValue()));
          return success();
        })
        .Case([&](memref::DimOp op) {
          return give(tensor::DimOp::create(b, read(op.getSource()),
                                            op.getIndex())),
                 success();
        })
        .Case([&](memref::LoadOp op) {
          return give(tensor::ExtractOp::create(b, read(op.getMemRef()),
                                                op.getIndices())),
                 success();
        })
        .Case([&](memref::StoreOp op) {
          Value memref = op.getMemRef();
          write(memref, tensor::InsertOp::create(b, op.getValue(), read(memref),
                                                 op.getIndices()));
          return success();
        })
        .Case([&](memref::CopyOp op) {
          return overwrite(op.getTarget(), read(op.getSource())), success();
        })
        .Case([&](bufferization::ToTensorOp op) {
          return give(b.castTo(op.getType(), read(op.getBuffer()))), success();
        })
        .Case([&](bufferization::ToBufferOp op) {
          return write(op, op.getTensor()), success();
        })
        .Case([&](bufferization::AllocTensorOp op) {
          give(op.getCopy() ? Value(op.getCopy())
                            : tensor::EmptyOp::create(b, op.getType(),
                                                      op.getDynamicSizes()));
          return success();
        })
        .Case([&](bufferization::MaterializeInDestinationOp op) {
          if (isMemRef(op.getDest()))
            overwrite(op.getDest(), op.getSource());
          else
            give(b.castTo(op.getDest().getType(), op.getSource()));
          return success();
        })
        .Case<linalg::LinalgOp, linalg::SoftmaxOp>([&](auto) {
          return raiseDestinationStyle(cast<DestinationStyleOpInterface>(op)),
                 success();
        })
        .Default([](Operation *op) {
          return op->emitOpError("is not supported in a host function");
        });
  }

  func::FuncOp function;
  TensorBuilder b;
  /// Of each array, where the walk stands.
  DenseMap<Value, Value> contents;
  SmallVectorImpl<Operation *> &raised;
};

struct RaiseBuffersPass final : impl::RaiseBuffersBase<RaiseBuffersPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!hasBuffers(function))
        continue;
      LLVM_DEBUG(llvm::dbgs() << function.getName() << "\n");
      SmallVector<Operation *> raised;
      if (failed(Raiser(function, raised).run()))
        return signalPassFailure();
      for (Operation *op : llvm::reverse(raised))
        op->erase();
      Block &body = function.front();
      body.eraseArguments(0, function.getNumArguments());
      function.setType(
          FunctionType::get(&getContext(), body.getArgumentTypes(),
                            body.getTerminator()->getOperandTypes()));
      simplify(function);
      ++functionCount;
    }
  }
};
} // namespace

} // namespace mlir::spirv_ext
