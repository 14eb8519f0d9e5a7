# The CUDA kernels, as a module of their own: a machine with no driver never loads it.

option(OPCHECK_CUDA_WERROR "Treat warnings in device code as errors" OFF)
option(OPCHECK_SIMULATED_GRID "Also build the CUDA kernels for the host, as a test aid" OFF)

set(cuda_folder ${OPCHECK_CSRC}/cuda)
set(cuda_kernels elementwise.cu ormqr.cu eigh.cu segments.cu)
list(TRANSFORM cuda_kernels PREPEND ${cuda_folder}/)
set_source_files_properties(${cuda_folder}/host/module.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(OPCHECK_SIMULATED_GRID)
  set(wrappers "")
  foreach(kernel IN LISTS cuda_kernels)
    get_filename_component(name ${kernel} NAME_WE)
    file(CONFIGURE OUTPUT simulated/${name}.cpp CONTENT "#include \"${kernel}\"\n")
    list(APPEND wrappers ${PROJECT_BINARY_DIR}/simulated/${name}.cpp)
  endforeach()
  pybind11_add_module(_simulated_cuda NO_EXTRAS
    ${wrappers} ${cuda_folder}/host/module.cpp ${cuda_folder}/host/simulated_grid.cpp)
  target_link_libraries(_simulated_cuda PRIVATE opcheck_options)
  target_compile_options(_simulated_cuda PRIVATE -O1)
  target_compile_definitions(_simulated_cuda PRIVATE
    OPCHECK_SIMULATED_GRID OPCHECK_MODULE=_simulated_cuda)
  # A GPU fuses multiplication and addition, so the simulation does too where the host can.
  if(EXISTS /proc/cpuinfo)
    file(STRINGS /proc/cpuinfo has_fma REGEX "^flags.* fma " LIMIT_COUNT 1)
    if(has_fma)
      target_compile_options(_simulated_cuda PRIVATE -mfma)
    endif()
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/gpus.cmake)
if(NOT cuda_architectures)
  return()
endif()
# Not in the cache, so that a later build in this folder chooses afresh.
set(CMAKE_CUDA_ARCHITECTURES ${cuda_architectures})
enable_language(CUDA)

pybind11_add_module(_native_cuda NO_EXTRAS
  ${cuda_kernels} ${cuda_folder}/device.cu ${cuda_folder}/host/module.cpp)
set_target_properties(_native_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
target_include_directories(_native_cuda PRIVATE ${OPCHECK_CSRC})
target_compile_definitions(_native_cuda PRIVATE OPCHECK_MODULE=_native_cuda)
# As on the host, only mul_add fuses: compensated sums rely on each rounding being where it stands.
target_compile_options(_native_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false -Xcompiler=-Wall,-Wextra,-Wno-unknown-pragmas>)
if(OPCHECK_CUDA_WERROR)
  target_compile_options(_native_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
# The runtime inside this module must not meet the one that torch loads.
target_link_options(_native_cuda PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
install(TARGETS _native_cuda LIBRARY DESTINATION opcheck/kernels_native)
