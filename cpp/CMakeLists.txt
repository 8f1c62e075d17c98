set(generated)
function(generate input output)
  set(path "${CMAKE_CURRENT_BINARY_DIR}/${output}")
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${path}"
    COMMAND mlir-tblgen "${CMAKE_CURRENT_SOURCE_DIR}/${input}" ${ARGN}
      "-I${CMAKE_CURRENT_SOURCE_DIR}/Dialect" "-I$<JOIN:${MLIR_INCLUDE_DIRS},;-I>" --write-if-changed -o "${path}"
    DEPENDS "${input}" Dialect/Enums.td Dialect/ProgramOps.td
    COMMAND_EXPAND_LISTS VERBATIM)
  set(generated ${generated} "${path}" PARENT_SCOPE)
endfunction()

generate(Dialect/Dialect.td Dialect/Dialect.h.inc -gen-dialect-decls -dialect=spirv_ext)
generate(Dialect/Dialect.td Dialect/Dialect.cpp.inc -gen-dialect-defs -dialect=spirv_ext)
generate(Dialect/Dialect.td Dialect/Ops.h.inc -gen-op-decls)
generate(Dialect/Dialect.td Dialect/Ops.cpp.inc -gen-op-defs)
generate(Dialect/Enums.td Dialect/Enums.h.inc -gen-enum-decls)
generate(Dialect/Enums.td Dialect/Enums.cpp.inc -gen-enum-defs)
generate(Dialect/Dialect.td Dialect/Attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=spirv_ext)
generate(Dialect/Dialect.td Dialect/Attributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=spirv_ext)
generate(Dialect/OpenCLOps.td Dialect/OpenCLOps.h.inc -gen-op-decls)
generate(Dialect/OpenCLOps.td Dialect/OpenCLOps.cpp.inc -gen-op-defs)
generate(Support/Passes.td Support/Passes.h.inc -gen-pass-decls -name SpirvExt)
add_custom_target(SpirvExtGenerated DEPENDS ${generated})

add_library(SpirvExtWarnings INTERFACE)
target_compile_options(SpirvExtWarnings INTERFACE
  -Wall -Wextra $<$<BOOL:${SPIRV_EXT_WERROR}>:-Werror>
  # Assertions name their files; a wheel must not name the folders of its build.
  "-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=" "-ffile-prefix-map=${PROJECT_BINARY_DIR}/="
  $<$<BOOL:${wheels}>:-ffile-prefix-map=${wheels}/=>)
target_include_directories(SpirvExtWarnings SYSTEM INTERFACE
  "${CMAKE_CURRENT_BINARY_DIR}" ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})

# Code that uses MLIR's C++ API must be built as MLIR was. The time goes into
# MLIR's own library, so -O1 costs no speed and halves the build.
add_library(SpirvExtLikeMlir INTERFACE)
separate_arguments(llvm_definitions NATIVE_COMMAND "${LLVM_DEFINITIONS}")
target_compile_options(SpirvExtLikeMlir INTERFACE
  ${llvm_definitions} -O1 -fno-exceptions
  $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>
  $<IF:$<BOOL:${LLVM_ENABLE_ASSERTIONS}>,-UNDEBUG,-DNDEBUG>)
target_link_libraries(SpirvExtLikeMlir INTERFACE SpirvExtWarnings)

# Each folder is a library that can include only from itself and the folders before it, so a cycle
# fails the build. Its include path holds nothing but a link to it.
function(expose_folder target folder)
  set(path "${CMAKE_CURRENT_BINARY_DIR}/include/${folder}")
  file(MAKE_DIRECTORY "${path}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${folder}" "${path}/${folder}" SYMBOLIC)
  target_include_directories(${target} INTERFACE "${path}")
endfunction()

function(add_mlir_objects name)
  add_library(${name} OBJECT ${ARGN})
  add_dependencies(${name} SpirvExtGenerated)
  target_link_libraries(${name} PRIVATE SpirvExtLikeMlir ${headers})
  if(name STREQUAL SpirvExtDialect)
    target_precompile_headers(${name} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/include/Support/Support/Mlir.h")
  else()
    target_precompile_headers(${name} REUSE_FROM SpirvExtDialect)
  endif()
endfunction()

foreach(folder Support Dialect Emit Target Numerics Shapes Analysis Input Host Dispatch Codegen Kernels
    Conversion Pipeline Tools)
  add_library(SpirvExt${folder}Headers INTERFACE)
  expose_folder(SpirvExt${folder}Headers ${folder})
  list(APPEND headers SpirvExt${folder}Headers)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources AND NOT folder STREQUAL Tools)
    add_mlir_objects(SpirvExt${folder} ${sources})
    list(APPEND passes SpirvExt${folder})
  endif()
endforeach()

add_mlir_objects(SpirvExtPluginEntry Tools/Plugin.cpp)
add_library(SpirvExtPlugin MODULE)
target_link_libraries(SpirvExtPlugin PRIVATE SpirvExtPluginEntry ${passes}
  "$<TARGET_FILE:MLIR>" "$<TARGET_FILE:LLVM>")
set_target_properties(SpirvExtPlugin PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

if(NOT SKBUILD)
  install(TARGETS SpirvExtPlugin LIBRARY DESTINATION lib)
  return()
endif()

function(add_tool_objects name)
  list(TRANSFORM ARGN REPLACE "(.+)" "Tools/\\1.cpp")
  add_mlir_objects(${name} ${ARGN})
endfunction()
add_tool_objects(SpirvExtTools Crashes Diagnostics Files Properties Source)
add_tool_objects(SpirvExtCommands CompileCommand CompileFlags Main TranslateCommand WeightStream)
add_tool_objects(SpirvExtApi Api)
target_compile_definitions(SpirvExtCommands PRIVATE SPIRV_EXT_VERSION="${SKBUILD_PROJECT_VERSION}")

# The executable holds all of MLIR that it uses. At a fixed address it has nothing to relocate, so it
# starts in a millisecond.
add_executable(spirv-ext-compile)
file(GLOB everything "${wheels}/mlir/lib/libMLIR*.a" "${wheels}/llvm/lib/libLLVM*.a")
target_link_libraries(spirv-ext-compile PRIVATE SpirvExtCommands SpirvExtTools ${passes}
  "$<LINK_GROUP:RESCAN,${everything}>" pthread dl)
set_target_properties(spirv-ext-compile PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_link_options(spirv-ext-compile PRIVATE -no-pie LINKER:--gc-sections)
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=gold has_gold)
target_link_options(spirv-ext-compile PRIVATE $<$<BOOL:${has_gold}>:-fuse-ld=gold>)
install(TARGETS spirv-ext-compile RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")

find_package(nanobind REQUIRED CONFIG)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NB_DOMAIN mlir_spirv_ext Bindings/Module.cpp)
target_compile_options(nanobind-static PRIVATE "-ffile-prefix-map=${wheels}/=")

# The bindings' own library must be the only MLIR in the process: a second would
# bring a second pass registry and other type ids. It lacks a few objects, which
# come from the archives because they are listed after it.
set(archives MLIROptLib MLIRDebug MLIRObservers MLIRPluginsLib MLIRRemarkStreamer MLIRPass
  MLIRSupport MLIRIR MLIRSPIRVDeserialization)
list(TRANSFORM archives REPLACE "(.+)" "${wheels}/mlir/lib/lib\\1.a")
target_link_libraries(_native PRIVATE SpirvExtWarnings SpirvExtToolsHeaders SpirvExtApi SpirvExtTools ${passes}
  "${wheels}/mlir/_mlir_libs/libMLIRPythonCAPI.so" "$<TARGET_FILE:LLVM>"
  "$<LINK_GROUP:RESCAN,${archives}>")
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS _native SpirvExtPlugin LIBRARY DESTINATION mlir_spirv_ext)
