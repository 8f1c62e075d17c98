// What spirv-ext-compile prints about its stages, on request.

#ifndef SPIRV_EXT_TOOLS_REPORTS_H
#define SPIRV_EXT_TOOLS_REPORTS_H

#include "Support/Explain.h"

namespace mlir::spirv_ext {

/// A line for each remark. Unlike diagnostics, they have no limit.
inline void printRemarks(MLIRContext &context, raw_ostream &out) {
  struct Lines final : remark::detail::MLIRRemarkStreamerBase {
    explicit Lines(raw_ostream &out) : out(out) {}
    void
    streamOptimizationRemark(const remark::detail::Remark &remark) override {
      if (auto place = remark.getLocation()->findInstanceOf<FileLineColLoc>())
        out << place.getFilename().strref() << ":" << place.getLine() << ":"
            << place.getColumn() << ": ";
      for (const remark::detail::Remark::Arg &part : remark.getArgs())
        out << part.val;
      out << "\n";
    }
    raw_ostream &out;
  };
  startExplaining(context, std::make_unique<Lines>(out));
}

/// Upstream's report leaves out the passes that another pass runs.
inline void printStatistics(PassManager &passes, raw_ostream &out) {
  struct Counts final : PassInstrumentation {
    explicit Counts(raw_ostream &out) : out(out) {}
    void runAfterPass(Pass *pass, Operation *) override {
      for (Pass::Statistic *count : pass->getStatistics())
        out << pass->getArgument() << ": " << count->getValue() << " "
            << count->getName() << " - " << count->getDesc() << "\n";
    }
    raw_ostream &out;
  };
  passes.addInstrumentation(std::make_unique<Counts>(out));
}

} // namespace mlir::spirv_ext

#endif
