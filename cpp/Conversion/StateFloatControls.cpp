#include "Conversion/FastMathModes.h"
#include "Conversion/Requirements.h"
#include "Dialect/Program.h"
#include "Support/Passes.h"

#include <set>

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_FLOATCONTROLS
#include "Support/Passes.h.inc"

using Cap = spirv::Capability;
using Mode = FastMathMode;
using spirv::ExecutionMode;

/// Mesa cancels a conversion against its inverse, unless one has NoContraction.
static bool isConversion(Operation *op) {
  return isa<spirv::ConvertSToFOp, spirv::ConvertUToFOp, spirv::ConvertFToSOp,
             spirv::ConvertFToUOp, spirv::FConvertOp>(op);
}

namespace {
class Controls {
public:
  explicit Controls(spirv::ModuleOp module)
      : module(module), target(targetOf(module)), tree(module),
        builder(OpBuilder::atBlockEnd(module.getBody())),
        isOpenCL(module.getMemoryModel() == spirv::MemoryModel::OpenCL),
        // A mask of 0 is legal only where the device can keep special values.
        usesMasks(!isOpenCL && target.allows(Capability::FloatControls2) &&
                  target.allows(Cap::SignedZeroInfNanPreserve)) {}

  void run() {
    for (auto mode :
         llvm::make_early_inc_range(module.getOps<spirv::ExecutionModeOp>())) {
      if (usesMasks &&
          mode.getExecutionMode() == ExecutionMode::SignedZeroInfNanPreserve)
        mode.erase();
      else
        stated.insert({mode.getFnAttr(), uint32_t(mode.getExecutionMode()),
                       mode.getValues()});
    }
    for (auto function : module.getOps<spirv::FuncOp>()) {
      // What already has a default has said all this.
      if (function->hasAttr(kDefaultsAttr))
        tree.walk(function, [&](Operation *op) { settled.insert(op); });
      else if (tree.isEntryPoint(function))
        stateModes(function);
    }

    DenseSet<Operation *> mayNotContract =
        findStrictlyFed(module, Mode::AllowContract);
    DenseSet<Operation *> mayNotReassociate =
        findStrictlyFed(module, Mode::AllowReassoc);
    module.walk([&](Operation *op) {
      op->removeDiscardableAttr(kSubnormalsNote);
      if (settled.contains(op) || op->getNumResults() != 1)
        return;
      Mode mode = requestedMode(op);
      if (op->removeDiscardableAttr(kFlagsAttr)) {
        if (mayNotContract.contains(op))
          mode = bitEnumClear(mode, Mode::AllowContract | Mode::AllowTransform);
        if (mayNotReassociate.contains(op))
          mode = bitEnumClear(mode, Mode::AllowReassoc | Mode::AllowTransform);
      }
      decorate(op, mode);
    });
    deduceFloatControls2(module);
  }

private:
  void decorate(Operation *op, Mode mode) {
    Mode assumptions =
        Mode::NotNaN | Mode::NotInf | Mode::NSZ | Mode::AllowRecip;
    if (usesMasks) {
      op->removeDiscardableAttr(kNoContractionAttr);
      op->removeDiscardableAttr(kStockModeAttr);
      if (bitEnumContainsAll(mode, Mode::Fast))
        mode = bitEnumClear(mode, Mode::Fast) | assumptions |
               Mode::AllowContract | Mode::AllowReassoc | Mode::AllowTransform;
      if (mode != Mode::None && touchesFloat(op))
        op->setAttr(kModeAttr, builder.getAttr<FastMathModeAttr>(mode));
    } else if (op->hasAttr(kModeAttr) || op->hasAttr(kStockModeAttr)) {
      return;
    } else if (isOpenCL) {
      if (bitEnumContainsAny(mode, assumptions) &&
          isa<spirv::FAddOp, spirv::FSubOp, spirv::FMulOp, spirv::FDivOp,
              spirv::FRemOp, spirv::FModOp>(op))
        op->setAttr(kStockModeAttr,
                    builder.getAttr<spirv::FPFastMathModeAttr>(
                        spirv::FPFastMathMode(mode & assumptions)));
    } else if ((isFloatArithmetic(op) || isConversion(op)) &&
               // These are the freedoms that leaving it out would grant.
               !bitEnumContainsAll(mode,
                                   Mode::AllowRecip | Mode::AllowTransform)) {
      op->setAttr(kNoContractionAttr, builder.getUnitAttr());
    }
  }

  void stateModes(spirv::FuncOp function) {
    std::set<int32_t> widths;
    bool mayContract = true, keepsSubnormals = false;
    tree.walk(function, [&](Operation *op) {
      keepsSubnormals |= op->hasAttr(kSubnormalsNote);
      for (Type type : op->getResultTypes())
        if (Type element = getElementTypeOrSelf(type);
            isa<Float16Type, Float32Type, Float64Type>(element))
          widths.insert(element.getIntOrFloatBitWidth());
      if (isFloatArithmetic(op))
        mayContract &= bitEnumContainsAny(requestedMode(op),
                                          Mode::AllowContract | Mode::Fast);
    });
    if (isOpenCL) {
      if (!mayContract)
        addMode(function, ExecutionMode::ContractionOff, {});
      return;
    }

    if (keepsSubnormals)
      addFloatControl(function, ExecutionMode::DenormPreserve,
                      Cap::DenormPreserve, 16);
    if (widths.count(32) && target.has(Fact::DenormPreserveF32) &&
        !has(function, ExecutionMode::DenormFlushToZero, 32))
      addFloatControl(function, ExecutionMode::DenormPreserve,
                      Cap::DenormPreserve, 32);
    SmallVector<Attribute> defaults;
    for (int32_t width : widths) {
      if (usesMasks)
        defaults.push_back(builder.getAttr<FastMathDefaultAttr>(
            width == 16   ? builder.getF16Type()
            : width == 32 ? builder.getF32Type()
                          : builder.getF64Type(),
            Mode::None));
      else
        addFloatControl(function, ExecutionMode::SignedZeroInfNanPreserve,
                        Cap::SignedZeroInfNanPreserve, width);
      if (!has(function, ExecutionMode::RoundingModeRTZ, width))
        addFloatControl(function, ExecutionMode::RoundingModeRTE,
                        Cap::RoundingModeRTE, width);
    }
    if (!defaults.empty())
      function->setAttr(kDefaultsAttr, builder.getArrayAttr(defaults));
  }

  bool has(spirv::FuncOp function, ExecutionMode mode,
           ArrayRef<int32_t> values) {
    return stated.contains({FlatSymbolRefAttr::get(function), uint32_t(mode),
                            builder.getI32ArrayAttr(values)});
  }

  void addMode(spirv::FuncOp function, ExecutionMode mode,
               ArrayRef<int32_t> values) {
    if (!has(function, mode, values))
      spirv::ExecutionModeOp::create(builder, function.getLoc(), function, mode,
                                     values);
  }

  /// Adds a mode of SPV_KHR_float_controls, if the target has it.
  void addFloatControl(spirv::FuncOp function, ExecutionMode mode,
                       Cap capability, int32_t width) {
    if (!target.allows(capability))
      return;
    addMode(function, mode, width);
    declare(module, capability, spirv::Extension::SPV_KHR_float_controls);
  }

  spirv::ModuleOp module;
  Target target;
  CallTree tree;
  OpBuilder builder;
  bool isOpenCL, usesMasks;
  DenseSet<std::tuple<Attribute, uint32_t, Attribute>> stated;
  DenseSet<Operation *> settled;
};

struct FloatControlsPass final : impl::FloatControlsBase<FloatControlsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(Target::applyOption(target, getOperation())))
      return signalPassFailure();
    getOperation()->walk<WalkOrder::PreOrder>([](spirv::ModuleOp module) {
      Controls(module).run();
      return WalkResult::skip();
    });
  }
};
} // namespace

} // namespace mlir::spirv_ext
