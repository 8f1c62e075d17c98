# pip builds the Python extension and the plugin, against the MLIR wheels.
# Plain CMake builds the plugin alone, against any MLIR 22 with a shared libMLIR:
#   cmake -B build/plugin -DMLIR_DIR=<prefix>/lib/cmake/mlir
cmake_minimum_required(VERSION 3.24)
project(mlir_spirv_ext LANGUAGES C CXX)

option(SPIRV_EXT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "from importlib.metadata import distribution; print(distribution('xtc-mlir-dev').locate_file(''))"
    OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(MLIR_DIR "${wheels}/mlir/lib/cmake/mlir")
  set(LLVM_DIR "${wheels}/llvm/lib/cmake/llvm")
  # `import mlir` has loaded the libraries by the time they are needed.
  set(CMAKE_SKIP_RPATH ON)
endif()

find_package(MLIR REQUIRED CONFIG)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "MLIR 22 is needed, but ${MLIR_DIR} is ${LLVM_PACKAGE_VERSION}")
endif()

# MLIR identifies a trait by its name as the compiler spells it, and GCC and Clang differ.
get_target_property(core_library MLIRIR LOCATION)
file(STRINGS "${core_library}" spelling LIMIT_COUNT 1 REGEX "DesiredTypeName = ")
if(spelling MATCHES "with DesiredTypeName" AND NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  message(FATAL_ERROR "GCC built this MLIR, so it must build the passes too: set CXX=g++")
elseif(spelling MATCHES "\\[DesiredTypeName" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  message(FATAL_ERROR "Clang built this MLIR, so it must build the passes too: set CXX=clang++")
endif()

add_subdirectory(cpp)
