#ifndef SPIRV_EXT_TARGET_SPACES_H
#define SPIRV_EXT_TARGET_SPACES_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

enum class Space { Storage, Workgroup, Private };

/// The memory that a memref's type names. The numbers are those that upstream
/// gives to the storage classes.
inline Space spaceOf(Type memref) {
  Attribute space = cast<BaseMemRefType>(memref).getMemorySpace();
  if (auto named = dyn_cast_if_present<gpu::AddressSpaceAttr>(space))
    return named.getValue() == gpu::AddressSpace::Workgroup ? Space::Workgroup
           : named.getValue() == gpu::AddressSpace::Private ? Space::Private
                                                            : Space::Storage;
  if (auto number = dyn_cast_if_present<IntegerAttr>(space))
    return number.getValue() == 3                             ? Space::Workgroup
           : number.getValue() == 5 || number.getValue() == 6 ? Space::Private
                                                              : Space::Storage;
  using Class = spirv::StorageClass;
  if (auto storage = dyn_cast_if_present<spirv::StorageClassAttr>(space))
    return storage.getValue() == Class::Workgroup ? Space::Workgroup
           : llvm::is_contained({Class::Private, Class::Function},
                                storage.getValue())
               ? Space::Private
               : Space::Storage;
  return Space::Storage;
}

inline MemRefType inSpace(MemRefType type, Attribute space) {
  return MemRefType::Builder(type).setMemorySpace(space);
}

inline Attribute workgroupSpace(MLIRContext *context) {
  return gpu::AddressSpaceAttr::get(context, gpu::AddressSpace::Workgroup);
}

inline bool isMemRef(Value value) {
  return isa<BaseMemRefType>(value.getType());
}

/// `memref` as one of `type`, which may name another space and say less or more
/// of its sizes and strides.
inline Value castMemRef(ImplicitLocOpBuilder &b, Value memref,
                        MemRefType type) {
  auto own = cast<MemRefType>(memref.getType());
  if (own.getMemorySpace() != type.getMemorySpace())
    memref = memref::MemorySpaceCastOp::create(
        b, inSpace(own, type.getMemorySpace()), memref);
  return memref.getType() == type ? memref
                                  : memref::CastOp::create(b, type, memref);
}

} // namespace mlir::spirv_ext

#endif
