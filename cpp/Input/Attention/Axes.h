// Attention whose operands have their dimensions in any order. An axis is a
// number that stands for one loop.

#ifndef SPIRV_EXT_INPUT_ATTENTION_AXES_H
#define SPIRV_EXT_INPUT_ATTENTION_AXES_H

#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

using Axes = SmallVector<unsigned, 2>;
using Dims = SmallVector<Axes, 4>;

/// A tensor, and the axes that each of its dimensions runs along, the slowest
/// first. A dimension without any has the size 1.
struct AlongAxes {
  bool has(unsigned axis) const;
  size_t axisCount() const;

  Value tensor = nullptr;
  Dims dims = {};
};

struct AttentionAlongAxes {
  /// Whether each axis has a role: batch, query, key, depth or column.
  bool isWellFormed() const;
  /// Returns the output. With `averagesEmptyRows`, a query that has no key gets
  /// the mean of all values, as under a mask of huge but finite numbers.
  Value emit(TensorBuilder &builder, bool averagesEmptyRows = false) const;

  /// The output's tensor gives only its type. The last two may be absent.
  AlongAxes query, key, value, output, mask = {}, bias = {};
  Value scale = nullptr;
  /// Of each axis.
  Indices sizes = {};
};

} // namespace mlir::spirv_ext

#endif
