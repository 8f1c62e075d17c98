#include "Target/Steps.h"
#include "Target/Layout.h"
#include "Target/SingleDispatch.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/Path.h"

namespace mlir::spirv_ext {

/// A longer expression gets a variable, so that those that use it stay short.
constexpr int64_t kMaxInlinedTerms = 48;

static std::string nameOf(Type element) {
  std::string name;
  llvm::raw_string_ostream(name)
      << getElementTypeOrSelf(getElementTypeOrSelf(element));
  return name;
}

/// An element's type, and if `type` has a shape, that, with `dynamicSize()` for
/// each size that it leaves open.
static json::Object describeArray(Type type,
                                  function_ref<json::Value()> dynamicSize) {
  json::Object description{{"type", nameOf(type)}};
  if (auto array = dyn_cast<ShapedType>(type)) {
    json::Array shape;
    for (int64_t size : array.getShape())
      shape.push_back(ShapedType::isDynamic(size) ? dynamicSize() : size);
    if (auto vector = dyn_cast<VectorType>(array.getElementType()))
      llvm::copy(vector.getShape(), std::back_inserter(shape));
    description["shape"] = std::move(shape);
  }
  return description;
}

json::Object describeSignature(StringRef name, StringRef kind,
                               TypeRange arguments) {
  json::Array described;
  for (Type type : arguments)
    described.push_back(describeArray(type, [] { return nullptr; }));
  return json::Object{{"name", name.str()},
                      {"kind", kind},
                      {"arguments", std::move(described)}};
}

json::Value describeConstant(ElementsAttr data) {
  return llvm::encodeBase64(bytesOf(data));
}

void describeWords(unsigned number, Type type, json::Array &parameters) {
  for (unsigned word = 0; word * 32 < bitWidth(type); ++word)
    parameters.push_back(json::Array{"bits", number, word});
}

void describeReports(json::Object &kernel, ArrayAttr messages,
                     ArrayAttr prints) {
  if (messages && !messages.empty())
    kernel["assertions"] = json::Array(messages.getAsValueRange<StringAttr>());
  if (!prints)
    return;
  kernel["prints"] = json::Array(
      llvm::map_range(prints.getAsRange<ArrayAttr>(), [](ArrayAttr fields) {
        json::Array types;
        for (Attribute type : fields.getValue().drop_front())
          types.push_back(nameOf(cast<TypeAttr>(type).getValue()));
        return json::Value(
            json::Object{{"format", cast<StringAttr>(fields[0]).getValue()},
                         {"types", std::move(types)}});
      }));
}

void describeWritten(json::Object &kernel, ArrayRef<int32_t> numbers) {
  json::Array &arguments = *kernel.getArray("arguments");
  // A kernel's flag comes after the arguments that it declares.
  for (size_t number : numbers)
    if (number < arguments.size())
      (*arguments[number].getAsObject())["written"] = true;
}

namespace {
class StepWriter {
public:
  StepWriter(ProgramOp program, const StepContext &context)
      : program(program), context(context),
        exit(cast<ReturnOp>(program.getBody()->getTerminator())),
        kernel(describeSignature(program.getName(), "tensor",
                                 program.getSignature().getInputs())) {}

  json::Object run() {
    numberFixedBuffers();
    int64_t fixed = bufferCount;
    json::Array steps = stepsOf(*program.getBody());
    describeResults();
    if (auto changed = program->getAttrOfType<DenseI32ArrayAttr>(kChangedNote))
      describeWritten(kernel, changed);
    // Version 1 can spell neither a variable nor a weight.
    if (isSingleDispatch(program) && variableCount == 0 &&
        !kernel.get("weights"))
      return asVersionOne(std::move(steps));
    kernel["temporaries"] = bufferCount - fixed;
    kernel["variables"] = variableCount;
    json::Array described;
    for (StringAttr name : llvm::make_first_range(entryPoints))
      described.push_back(context.entryPoint(name, "name"));
    kernel["entry_points"] = std::move(described);
    kernel["steps"] = std::move(steps);
    return std::move(kernel);
  }

private:
  struct Expression {
    json::Value text = 0;
    int64_t terms = 1;
  };

  void numberFixedBuffers() {
    for (BlockArgument argument : program.getBody()->getArguments()) {
      unsigned number = argument.getArgNumber();
      if (isa<MemRefType>(argument.getType()))
        buffers[argument] = bufferCount++;
      else if (argument.getType().isInteger(1))
        expressions[argument] = {json::Array{"bits", number, 0}};
      else
        expressions[argument] = {json::Array{"value", number}};
    }
    for (Value result : exit.getBuffers())
      buffers[result] = bufferCount++;
    json::Array constants, weights;
    for (bool wantsWeights : {false, true})
      for (auto data : program.getOps<DataOp>()) {
        if (context.isWeight(data.getValue()) != wantsWeights)
          continue;
        buffers[data] = bufferCount++;
        if (!wantsWeights) {
          constants.push_back(describeConstant(data.getValue()));
          continue;
        }
        auto resource = cast<DenseResourceElementsAttr>(data.getValue());
        json::Object weight = describeArray(resource.getType(), nullptr);
        weight["name"] = resource.getRawHandle().getKey();
        weights.push_back(std::move(weight));
      }
    kernel["constants"] = std::move(constants);
    if (!weights.empty())
      kernel["weights"] = std::move(weights);
    for (auto flag : program.getOps<FlagOp>()) {
      buffers[flag] = bufferCount++;
      describeReports(kernel, flag.getMessages(), flag.getPrintsAttr());
    }
  }

  void describeResults() {
    json::Array results;
    auto size = exit.getSizes().begin();
    for (auto [type, buffer] : llvm::zip_equal(
             program.getSignature().getResults(), exit.getBuffers())) {
      json::Object result = describeArray(type, [&] { return text(*size++); });
      if (auto copy = buffer.getDefiningOp<CopyOp>();
          copy && copy.getMayAlias())
        result["updates"] =
            cast<BlockArgument>(copy.getSource()).getArgNumber();
      results.push_back(std::move(result));
    }
    kernel["results"] = std::move(results);
  }

  json::Object asVersionOne(json::Array steps) {
    json::Array checks;
    json::Object dispatch =
        context.entryPoint(entryPoints.front().first, "entry_point");
    for (json::Value &step : steps) {
      json::Object &fields = *step.getAsObject();
      if (json::Value *check = fields.get("check"))
        checks.push_back(std::move(*check));
      if (fields.get("dispatch")) {
        kernel["parameters"] = std::move(fields["parameters"]);
        dispatch["workgroups"] = std::move(fields["workgroups"]);
      }
    }
    kernel["temporaries"] = json::Array();
    kernel["checks"] = std::move(checks);
    kernel["dispatches"] = json::Array{std::move(dispatch)};
    return std::move(kernel);
  }

  json::Value text(Value size) const { return expressions.at(size).text; }

  Expression spell(AffineExpr expr, ValueRange symbols) const {
    if (auto number = dyn_cast<AffineConstantExpr>(expr))
      return {number.getValue()};
    if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
      return expressions.at(symbols[symbol.getPosition()]);
    auto binary = cast<AffineBinaryOpExpr>(expr);
    Expression a = spell(binary.getLHS(), symbols),
               b = spell(binary.getRHS(), symbols);
    AffineExprKind kind = expr.getKind();
    return {json::Array{kind == AffineExprKind::Add        ? "add"
                        : kind == AffineExprKind::Mul      ? "mul"
                        : kind == AffineExprKind::Mod      ? "mod"
                        : kind == AffineExprKind::FloorDiv ? "floordiv"
                                                           : "ceildiv",
                        std::move(a.text), std::move(b.text)},
            a.terms + b.terms + 1};
  }

  /// The number of a buffer or of a variable, which is new the first time.
  int64_t place(Value value) {
    bool isBuffer = isa<MemRefType>(value.getType());
    auto [entry, isNew] = (isBuffer ? buffers : variables).try_emplace(value);
    if (isNew)
      entry->second = isBuffer ? bufferCount++ : variableCount++;
    if (!isBuffer)
      expressions[value] = {json::Array{"var", entry->second}};
    return entry->second;
  }

  /// Passes values to a loop or out of a branch.
  void carry(ValueRange from, ValueRange to, json::Array &steps) {
    json::Array sets, moves;
    for (auto [source, target] : llvm::zip_equal(from, to))
      if (isa<MemRefType>(source.getType()))
        moves.push_back(json::Array{place(target), buffers.at(source)});
      else
        sets.push_back(json::Array{place(target), text(source)});
    if (!sets.empty())
      steps.push_back(json::Object{{"set", std::move(sets)}});
    if (!moves.empty())
      steps.push_back(json::Object{{"move", std::move(moves)}});
  }

  json::Object describeLoop(scf::WhileOp loop, json::Array &steps) {
    carry(loop.getInits(), loop.getBeforeArguments(), steps);
    json::Array before = stepsOf(*loop.getBeforeBody());
    scf::ConditionOp test = loop.getConditionOp();
    carry(test.getArgs(), loop.getResults(), before);
    // The body and what follows the loop find the values in the same places.
    for (auto [argument, result] :
         llvm::zip_equal(loop.getAfterArguments(), loop.getResults())) {
      int64_t number = place(result);
      (isa<MemRefType>(result.getType()) ? buffers : variables)[argument] =
          number;
      place(argument);
    }
    json::Array body = stepsOf(*loop.getAfterBody());
    carry(loop.getYieldOp().getResults(), loop.getBeforeArguments(), body);
    return json::Object{{"loop", std::move(before)},
                        {"while", text(test.getCondition())},
                        {"do", std::move(body)}};
  }

  json::Object describeBranch(scf::IfOp branch) {
    json::Object step{{"if", text(branch.getCondition())}};
    for (auto [name, side] : {std::pair("then", branch.thenYield()),
                              std::pair("else", branch.elseYield())}) {
      json::Array steps = stepsOf(*side->getBlock());
      carry(side.getResults(), branch.getResults(), steps);
      step[name] = std::move(steps);
    }
    return step;
  }

  json::Object describeDispatch(DispatchOp op) {
    json::Array bound, parameters;
    for (Value value : op.getArguments()) {
      auto argument = dyn_cast<BlockArgument>(value);
      if (isa<MemRefType>(value.getType()))
        bound.push_back(buffers.at(value));
      else if (argument && argument.getOwner() == program.getBody())
        describeWords(argument.getArgNumber(), value.getType(), parameters);
      else
        parameters.push_back(text(value));
    }
    auto entry = entryPoints.try_emplace(op.getCallee().getLeafReference(),
                                         entryPoints.size());
    json::Object step{{"dispatch", entry.first->second},
                      {"buffers", std::move(bound)},
                      {"parameters", std::move(parameters)}};
    if (ValueRange counts = op.getWorkgroups(); counts.size() == 1)
      step["workgroups"] = text(counts.front());
    else
      step["grid"] = json::Array(
          llvm::map_range(counts, [&](Value size) { return text(size); }));
    // Without its folder, so that a binary does not depend on where it was
    // made.
    if (auto loc = op.getLoc()->findInstanceOf<FileLineColLoc>())
      step["place"] =
          json::fixUTF8((llvm::sys::path::filename(loc.getFilename()) + ":" +
                         Twine(loc.getLine()) + ":" + Twine(loc.getColumn()))
                            .str());
    return step;
  }

  json::Array stepsOf(Block &block) {
    json::Array steps;
    auto add = [&](json::Object step) { steps.push_back(std::move(step)); };
    for (Operation &op : block)
      llvm::TypeSwitch<Operation *>(&op)
          .Case([&](SizeOp op) {
            Expression size = spell(op.getMap().getResult(0), op.getSymbols());
            if (size.terms <= kMaxInlinedTerms)
              expressions[op] = std::move(size);
            else
              add(json::Object{
                  {"set", json::Array{json::Value(
                              json::Array{place(op), std::move(size.text)})}}});
          })
          .Case([&](memref::DimOp op) {
            expressions[op] = {json::Array{
                "dim", cast<BlockArgument>(op.getSource()).getArgNumber(),
                *op.getConstantIndex()}};
          })
          .Case<arith::IndexCastOp, arith::IndexCastUIOp>([&](auto op) {
            Expression source = expressions.at(op.getIn());
            expressions[op] = std::move(source);
          })
          .Case([&](CheckOp op) {
            add(json::Object{
                {"check", json::Object{{"left", text(op.getLeft())},
                                       {"relation", op.getRelation()},
                                       {"right", text(op.getRight())},
                                       {"message", op.getMessage()}}}});
          })
          .Case([&](memref::AllocOp op) {
            add(json::Object{{"allocate", place(op)},
                             {"type", nameOf(op.getType())},
                             {"count", text(op.getDynamicSizes().front())}});
          })
          .Case([&](memref::DeallocOp op) {
            add(json::Object{{"free", buffers.at(op.getMemref())}});
          })
          .Case([&](CopyOp op) {
            add(json::Object{{"copy", place(op.getSource())},
                             {"to", place(op)}});
          })
          .Case([&](OverwriteOp op) {
            add(json::Object{{"copy", place(op.getSource())},
                             {"to", place(op.getTarget())}});
          })
          .Case([&](ReadOp op) {
            add(json::Object{{"read", place(op.getSource())},
                             {"type", nameOf(op.getSource().getType())},
                             {"into", place(op)}});
          })
          .Case([&](DispatchOp op) { add(describeDispatch(op)); })
          .Case([&](scf::WhileOp op) { add(describeLoop(op, steps)); })
          .Case([&](scf::IfOp op) { add(describeBranch(op)); });
    return steps;
  }

  ProgramOp program;
  const StepContext &context;
  ReturnOp exit;
  json::Object kernel;
  DenseMap<Value, int64_t> buffers, variables;
  int64_t bufferCount = 0, variableCount = 0;
  DenseMap<Value, Expression> expressions;
  llvm::MapVector<StringAttr, int64_t> entryPoints;
};
} // namespace

json::Object describeProgram(ProgramOp program, const StepContext &context) {
  return StepWriter(program, context).run();
}

} // namespace mlir::spirv_ext
