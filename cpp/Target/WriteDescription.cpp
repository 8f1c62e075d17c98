// Replaces the programs, and the notes on kernels, by the launch description.

#include "Support/Holds.h"
#include "Support/Passes.h"
#include "Target/Layout.h"
#include "Target/SingleDispatch.h"
#include "Target/Steps.h"
#include "Target/Target.h"
#include "Target/Words.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_WRITEDESCRIPTION
#include "Support/Passes.h.inc"

/// An OpenCL driver takes an entry point's name as a C symbol and a file name.
static std::string nameForOpenCL(StringRef original, size_t number) {
  std::string name = original.take_front(32).str();
  std::replace_if(name.begin(), name.end(), std::not_fn(llvm::isAlnum), '_');
  return ("k" + Twine(number) + "_" + name).str();
}

static json::Object describeEntryPoint(gpu::GPUFuncOp kernel,
                                       StringRef nameKey) {
  json::Object fields{
      {nameKey, kernel.getName().str()},
      {"workgroup_size",
       json::Array(spirv::lookupLocalWorkGroupSize(kernel).asArrayRef())},
      {"workgroup_memory",
       kernel->getAttrOfType<IntegerAttr>(kSharedBytesNote).getInt()}};
  if (auto lanes = kernel->getAttrOfType<IntegerAttr>(kLanesNote))
    fields["least_subgroup_size"] = lanes.getInt();
  auto products = kernel->getAttrOfType<ArrayAttr>(kMatricesNote);
  if (!products)
    return fields;
  auto describe = [](Attribute field) -> json::Value {
    if (auto size = dyn_cast<IntegerAttr>(field))
      return size.getInt();
    return llvm::to_string(cast<TypeAttr>(field).getValue());
  };
  fields["matrix_products"] = json::Array(
      llvm::map_range(products.getAsRange<ArrayAttr>(), [&](ArrayAttr product) {
        return json::Value(json::Array(llvm::map_range(product, describe)));
      }));
  fields["subgroup_size"] = Target::of(kernel).limits().getSubgroupSize();
  return fields;
}

/// A host knows only the types that memory can hold.
static LogicalResult checkScalars(Location loc, TypeRange arguments) {
  for (Type type : arguments)
    if (type.isInteger() && storageBits(type) == 0)
      return emitError(loc) << "a host cannot pass a scalar of " << type
                            << "; use a width that is a power of two";
  return success();
}

/// For a `gpu.func` that the user wrote. Its parameters are the words of the
/// scalar arguments, and then the dynamic sizes.
static FailureOr<json::Object> describeKernel(gpu::GPUFuncOp kernel,
                                              StringRef name) {
  ArrayRef<Type> types =
      cast<FunctionType>(
          kernel->getAttrOfType<TypeAttr>(kDeclaredNote).getValue())
          .getInputs();
  if (failed(checkScalars(kernel.getLoc(), types)))
    return failure();
  json::Object description = describeSignature(name, "gpu", types);
  describeWritten(description,
                  kernel->getAttrOfType<DenseI32ArrayAttr>(kWrittenNote));
  describeReports(description,
                  kernel->getAttrOfType<ArrayAttr>(kAssertionsNote),
                  kernel->getAttrOfType<ArrayAttr>(kPrintsNote));

  json::Array parameters;
  for (auto [number, type] : llvm::enumerate(types))
    if (!isa<MemRefType>(type))
      describeWords(number, type, parameters);
  for (auto [number, type] : llvm::enumerate(types))
    if (auto array = dyn_cast<MemRefType>(type))
      for (int64_t dim = 0; dim < array.getRank(); ++dim)
        if (array.isDynamicDim(dim))
          parameters.push_back(json::Array{"dim", number, dim});
  description["parameters"] = std::move(parameters);
  description["constants"] = json::Array(
      llvm::map_range(kernel->getAttrOfType<ArrayAttr>(kConstantsNote)
                          .getAsRange<ElementsAttr>(),
                      describeConstant));
  for (StringRef list : {"results", "temporaries", "checks"})
    description[list] = json::Array();

  json::Object dispatch = describeEntryPoint(kernel, "entry_point");
  if (DenseI32ArrayAttr grid = kernel.getKnownGridSizeAttr())
    dispatch["grid"] = json::Array(grid.asArrayRef());
  description["dispatches"] = json::Array{std::move(dispatch)};
  return description;
}

/// Whether the code counts on the device to keep f32 subnormals, though no
/// execution mode can say so.
static bool countsOnSubnormals(ModuleOp module) {
  Target target = Target::of(module);
  return target.keepsSubnormalsInBasicOps() &&
         !target.has(Fact::DenormPreserveF32) &&
         holds<arith::AddFOp, arith::SubFOp, arith::MulFOp,
               arith::ScalingExtFOp, arith::ScalingTruncFOp, math::FmaOp>(
             module);
}

static LogicalResult writeDescription(ModuleOp module, bool externalWeights,
                                      bool mayFlush) {
  bool isOpenCL = Target::of(module).isOpenCL();
  auto isWeight = [&](ElementsAttr data) {
    auto resource = dyn_cast<DenseResourceElementsAttr>(data);
    return resource && (externalWeights || !resource.getRawHandle().getBlob());
  };
  llvm::MapVector<StringRef, DenseResourceElementsAttr> weights;
  for (auto program : module.getOps<ProgramOp>())
    for (auto data : program.getOps<DataOp>()) {
      if (!isWeight(data.getValue()))
        continue;
      auto resource = cast<DenseResourceElementsAttr>(data.getValue());
      StringRef name = resource.getRawHandle().getKey();
      if (!json::isUTF8(name))
        return emitError(data.getLoc(), "the name of a weight must be UTF-8");
      if (weights.try_emplace(name, resource).first->second != resource)
        return emitError(data.getLoc())
               << "the weight '" << name << "' is also used as "
               << weights[name].getType();
    }

  int version = 1;
  json::Array descriptions;
  DenseMap<StringAttr, gpu::GPUFuncOp> kernels;
  for (auto kernel : kernelsOf(module).getOps<gpu::GPUFuncOp>()) {
    StringAttr name = kernel.getNameAttr();
    if (!kernel->hasAttr(kSharedBytesNote))
      return kernel.emitOpError(
          "must go through spirv-ext-lower-kernels first");
    if (isOpenCL)
      SymbolTable::setSymbolName(kernel, nameForOpenCL(name, kernels.size()));
    kernels[name] = kernel;
    if (!kernel->hasAttr(kGeneratedNote) && !kernel->hasAttr(kLaunchedNote)) {
      FailureOr<json::Object> description = describeKernel(kernel, name);
      if (failed(description))
        return failure();
      descriptions.push_back(std::move(*description));
    }
    if (kernel->hasAttr(kAssertionsNote) || kernel->hasAttr(kPrintsNote))
      version = 3;
  }

  for (auto program : llvm::make_early_inc_range(module.getOps<ProgramOp>())) {
    if (failed(
            checkScalars(program.getLoc(), program.getSignature().getInputs())))
      return failure();
    auto entryPoint = [&](StringAttr name, StringRef nameKey) {
      return describeEntryPoint(kernels.at(name), nameKey);
    };
    json::Object description = describeProgram(program, {entryPoint, isWeight});
    if (description.get("steps"))
      version = std::max(version, isHostFunction(program) ? 3 : 2);
    descriptions.push_back(std::move(description));
    program.erase();
  }
  for (gpu::GPUFuncOp kernel : llvm::make_second_range(kernels)) {
    removeNotes(kernel);
    kernel.removeKnownGridSizeAttr();
  }

  // Written by hand, since the version must come first.
  std::string text;
  llvm::raw_string_ostream(text)
      << kLaunchPrefix << version << ",\"api\":\""
      << (isOpenCL ? "opencl" : "vulkan")
      << (!mayFlush && countsOnSubnormals(module)
              ? "\",\"needs\":[\"f32_subnormals\"]"
              : "\"")
      << ",\"kernels\":" << json::Value(std::move(descriptions)) << "}";
  Builder builder(module);
  module->setAttr(kLaunchAttr, builder.getStringAttr(text));
  SmallVector<Attribute> blobs;
  for (DenseResourceElementsAttr weight : llvm::make_second_range(weights))
    if (weight.getRawHandle().getBlob())
      blobs.push_back(weight);
  if (!blobs.empty())
    module->setAttr(kWeightsAttr, builder.getArrayAttr(blobs));
  return success();
}

namespace {
struct WriteDescriptionPass final
    : impl::WriteDescriptionBase<WriteDescriptionPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(writeDescription(getOperation(), externalWeights,
                                denormals == "flush")))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
