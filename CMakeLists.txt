cmake_minimum_required(VERSION 3.22)
project(opcheck LANGUAGES NONE)

set(OPCHECK_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO where there is a GPU")
option(OPCHECK_REQUIRE_KERNELS "Fail where there is no working compiler" OFF)
option(OPCHECK_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(OPCHECK_EMULATE_AVX512 "Build the 64-byte vector path from AVX2 instructions, for tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move code from one instruction set into another.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

include(${PROJECT_SOURCE_DIR}/cmake/toolchain.cmake)
if(toolchain_problem)
  if(OPCHECK_REQUIRE_KERNELS OR OPCHECK_SANITIZE OR (OPCHECK_CUDA AND NOT OPCHECK_CUDA STREQUAL "AUTO"))
    message(FATAL_ERROR "The native kernels cannot be built: ${toolchain_problem}.")
  endif()
  message(WARNING "Installing without the native kernels: ${toolchain_problem}.")
  configure_file(cmake/not_built.py.in _native.py @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/_native.py DESTINATION opcheck/kernels_native)
  return()
endif()

find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(OPCHECK_CSRC ${PROJECT_SOURCE_DIR}/kernels_native/csrc)

add_library(opcheck_options INTERFACE)
target_include_directories(opcheck_options INTERFACE ${OPCHECK_CSRC})
# Without contraction the source decides every rounding, so the bits do not depend on inlining.
# Code that wants a fused operation calls mul_add.
target_compile_options(opcheck_options INTERFACE
  -Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno)
if(OPCHECK_SANITIZE)
  target_compile_options(opcheck_options INTERFACE
    -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  target_compile_definitions(opcheck_options INTERFACE OPCHECK_SANITIZE)
  target_link_options(opcheck_options INTERFACE -fsanitize=address,undefined)
endif()

set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$"
   AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  list(APPEND isas avx2 avx512)
  target_compile_definitions(opcheck_options INTERFACE OPCHECK_X86)
endif()
set(baseline_bytes 16)
set(avx2_bytes 32)
set(avx512_bytes 64)
set(baseline_flags "")
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
if(OPCHECK_EMULATE_AVX512)
  set(avx512_flags ${avx2_flags})
  target_compile_definitions(opcheck_options INTERFACE OPCHECK_EMULATE_AVX512)
endif()

# Each folder of csrc is a family of kernels. NAME.isa.cpp is compiled once for each instruction set.
file(GLOB sources CONFIGURE_DEPENDS ${OPCHECK_CSRC}/*/*.cpp)
set(isa_sources ${sources})
list(FILTER isa_sources INCLUDE REGEX "\\.isa\\.cpp$")
list(FILTER sources EXCLUDE REGEX "\\.isa\\.cpp$")

# Bindings hold no arithmetic, and pybind11 would be much of the build time. So they are compiled
# as one file, and barely optimised.
set(binding_sources ${sources})
list(FILTER binding_sources INCLUDE REGEX "bindings\\.cpp$")
list(FILTER sources EXCLUDE REGEX "bindings\\.cpp$")
list(TRANSFORM binding_sources REPLACE "(.+)" "#include \"\\1\"\n")
string(JOIN "" includes ${binding_sources})
file(CONFIGURE OUTPUT bindings.cpp CONTENT "${includes}")
set_source_files_properties(${PROJECT_BINARY_DIR}/bindings.cpp PROPERTIES
  COMPILE_OPTIONS $<IF:$<BOOL:${OPCHECK_SANITIZE}>,-O0,-O1>)

# GCC 12's loop vectoriser gives wrong sums for scalar loops that accumulate several complex products.
set(hand_vectorised_sources ${sources} ${isa_sources})
list(FILTER hand_vectorised_sources INCLUDE REGEX "/(eigh|ormqr)/[^/]*$")
set_property(SOURCE ${hand_vectorised_sources} APPEND PROPERTY
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-loop-vectorize>)

# These loops are unrolled by hand; -O3 would only make them much slower to compile.
set(hand_unrolled_sources ${sources} ${isa_sources})
list(FILTER hand_unrolled_sources INCLUDE REGEX "/ormqr/[^/]*$")
set_property(SOURCE ${hand_unrolled_sources} APPEND PROPERTY
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

pybind11_add_module(_native NO_EXTRAS ${PROJECT_BINARY_DIR}/bindings.cpp ${sources})
target_link_libraries(_native PRIVATE opcheck_options Threads::Threads)

# The linker keeps the first copy of an inline function, such as one of std::vector's. Linking from
# the lowest instruction set to the highest means that no caller gets a copy that it cannot run.
foreach(isa IN LISTS isas)
  add_library(opcheck_${isa} OBJECT ${isa_sources})
  target_link_libraries(opcheck_${isa} PRIVATE opcheck_options)
  target_compile_options(opcheck_${isa} PRIVATE ${${isa}_flags})
  target_compile_definitions(opcheck_${isa} PRIVATE
    OPCHECK_ISA=${isa} OPCHECK_VECTOR_BYTES=${${isa}_bytes})
  target_link_libraries(_native PRIVATE $<TARGET_OBJECTS:opcheck_${isa}>)
  add_dependencies(_native opcheck_${isa})
endforeach()

install(TARGETS _native LIBRARY DESTINATION opcheck/kernels_native)

include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake OPTIONAL)
