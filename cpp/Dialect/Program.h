// What the stages of the pipeline tell one another, beside the ops of
// ProgramOps.td.

#ifndef SPIRV_EXT_DIALECT_PROGRAM_H
#define SPIRV_EXT_DIALECT_PROGRAM_H

#include "Dialect/Dialect.h"

namespace mlir::spirv_ext {

/// Notes are attributes that only the pipeline writes and reads.
constexpr StringLiteral kNotePrefix = "spirv_ext.note.";
/// On a function: its type as the user wrote it, with the signs of integers.
constexpr StringLiteral kDeclaredNote = "spirv_ext.note.declared";
/// On a `tensor.empty`: no element is read before it is written.
constexpr StringLiteral kUnreadNote = "spirv_ext.note.unread";
/// On a `cf.assert`: its place in the messages of `spirv_ext.flag`.
constexpr StringLiteral kNumberNote = "spirv_ext.note.number";
/// On the function of a dispatch and on its ops: the shape of each argument or
/// result, as an affine map in which symbol N is argument N.
constexpr StringLiteral kShapesNote = "spirv_ext.note.shapes";
/// On the function of a dispatch: the buffers of its results start out with the
/// destinations of its last op.
constexpr StringLiteral kInPlaceNote = "spirv_ext.note.in_place";
/// On a kernel that was made for a dispatch. Its buffers never overlap, and
/// come without sizes.
constexpr StringLiteral kGeneratedNote = "spirv_ext.note.generated";
/// On a lowered kernel: which arguments it writes, the constants that it binds
/// after them, and its bytes of workgroup memory.
constexpr StringLiteral kWrittenNote = "spirv_ext.note.written";
constexpr StringLiteral kConstantsNote = "spirv_ext.note.constants";
constexpr StringLiteral kSharedBytesNote = "spirv_ext.note.shared_bytes";
/// On a lowered kernel: the least subgroup size that it is right with.
constexpr StringLiteral kLanesNote = "spirv_ext.note.lanes";
/// On a lowered kernel: the multiplications that it needs of the matrix units.
constexpr StringLiteral kMatricesNote = "spirv_ext.note.matrices";
/// On an instruction: it relies on the device to keep the subnormals of f16.
constexpr StringLiteral kSubnormalsNote = "spirv_ext.note.subnormals";
/// On a linalg op or attention: `matmul=fast` applies to it.
constexpr StringLiteral kFastProductNote = "spirv_ext.note.fast_product";
/// On a linalg sum: its last input is an i1. Where that is false, the term is 0
/// or the result is not used.
constexpr StringLiteral kGatedNote = "spirv_ext.note.gated";
/// On an op: its result is to be in memory, for the reason that the note gives.
constexpr StringLiteral kStoredNote = "spirv_ext.note.stored";
/// On a host function: the arguments whose new contents are its last results.
constexpr StringLiteral kChangedNote = "spirv_ext.note.changed";
/// On a kernel that one launch of a host function has to itself.
constexpr StringLiteral kLaunchedNote = "spirv_ext.note.launched";
/// On a kernel that the host calls itself: the messages of its assertions, and
/// the formats of its prints. Its last argument is then the flag.
constexpr StringLiteral kAssertionsNote = "spirv_ext.note.assertions";
constexpr StringLiteral kPrintsNote = "spirv_ext.note.prints";
/// On an op whose vectors are not to be split into lanes.
constexpr StringLiteral kWholeNote = "spirv_ext.note.whole";

void removeNotes(Operation *op);

/// The one `gpu.module` in `module`, which is made if there is none.
gpu::GPUModuleOp kernelsOf(ModuleOp module);

/// Whether `op` is a `gpu.printf` or a `vector.print`.
bool isPrint(Operation *op);
/// Whether `op` is a `cf.assert` or has one inside.
bool holdsAssertion(Operation *op);
/// Such as "'tensor.pad' at line 3", for a message of the runtime.
std::string nameAndLine(Operation *op);

/// The place of `report` in the list `reports`, to which it is added if new.
int32_t reportNumber(ArrayAttr &reports, Attribute report);
/// What the runtime says when `op` fails.
StringAttr messageOf(cf::AssertOp op);

} // namespace mlir::spirv_ext

#endif
