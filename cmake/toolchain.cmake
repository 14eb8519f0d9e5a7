# Enables C++, or sets `toolchain_problem` to what this machine lacks. It compiles none of our
# sources, so an error in those still fails the build.

set(toolchain_problem "")

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # So that the next build in this folder looks again.
  set(toolchain_problem "a working C++ compiler was missing")
  return()
endif()
enable_language(CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR NOT "cxx_std_20" IN_LIST CMAKE_CXX_COMPILE_FEATURES
   OR (CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 10))
  set(toolchain_problem
    "a C++20 compiler was missing (it found ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION})")
  return()
endif()

find_package(Python COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  set(toolchain_problem "the headers of Python were missing")
endif()
