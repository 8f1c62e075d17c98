// The remarks that the option `explain` shows.

#ifndef SPIRV_EXT_SUPPORT_EXPLAIN_H
#define SPIRV_EXT_SUPPORT_EXPLAIN_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

constexpr StringLiteral kRemarkCategory = "spirv-ext";

/// Whether anyone listens, so that a remark is worth putting together.
inline bool isExplaining(MLIRContext *context) {
  return context->getRemarkEngine();
}

inline void explain(Location loc, StringRef topic, const Twine &text) {
  if (remark::detail::InFlightRemark remark = remark::analysis(
          loc, remark::RemarkOpts::name(topic).category(kRemarkCategory)))
    remark << StringRef(text.str());
}

/// Sends these remarks to `streamer`, or without one, to the diagnostics.
inline void startExplaining(
    MLIRContext &context,
    std::unique_ptr<remark::detail::MLIRRemarkStreamerBase> streamer = {}) {
  remark::RemarkCategories ours;
  ours.analysis = kRemarkCategory.str();
  bool asDiagnostics = !streamer;
  (void)remark::enableOptimizationRemarks(
      context, std::move(streamer),
      std::make_unique<remark::RemarkEmittingPolicyAll>(), ours, asDiagnostics);
}

} // namespace mlir::spirv_ext

#endif
