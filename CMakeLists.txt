# Builds lowlight.kernels._native. setup.py drives this; nothing here needs torch.
cmake_minimum_required(VERSION 3.24)
project(lowlight LANGUAGES CXX)

set(LOWLIGHT_CUDA "" CACHE STRING "CUDA architectures, such as 80;90. Empty builds the CPU kernels alone.")

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The kernels are written in the vector extensions of GCC and Clang")
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# torch has loaded its OpenMP runtime by the time this module loads, so both use one pool of threads.
# On macOS a second copy of the runtime would be loaded, and abort.
if(NOT APPLE)
  find_package(OpenMP COMPONENTS CXX)
endif()

set(sources ${CMAKE_CURRENT_SOURCE_DIR}/kernels/csrc)
pybind11_add_module(_native NO_EXTRAS ${sources}/module.cpp)

function(add_cpu_kernels instruction_set)
  add_library(${instruction_set} OBJECT ${sources}/cpu/kernels.cpp ${sources}/cpu/layers/layers.cpp)
  target_sources(${instruction_set} PRIVATE ${sources}/cpu/layers/convolutions.cpp ${sources}/cpu/exposure/exposure.cpp)
  target_sources(${instruction_set} PRIVATE ${sources}/cpu/image_losses.cpp ${sources}/cpu/layers/weight_gradient.cpp)
  target_compile_definitions(${instruction_set} PRIVATE LOWLIGHT_ISA=${instruction_set})
  target_compile_options(${instruction_set} PRIVATE -Wall -Wextra -Wno-unknown-pragmas -ffp-contract=fast ${ARGN})
  target_link_libraries(${instruction_set} PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
  target_link_libraries(_native PRIVATE ${instruction_set} $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
endfunction()

# A square root that may set errno does not vectorise.
set_source_files_properties(${sources}/cpu/image_losses.cpp PROPERTIES COMPILE_OPTIONS -fno-math-errno)

# Oldest first: of an inline function that several of these emit, the linker keeps the first copy.
add_cpu_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_cpu_kernels(avx2 -mavx2 -mfma -mf16c)
  add_cpu_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mprefer-vector-width=512)
endif()

if(LOWLIGHT_CUDA)
  # Machine code for each architecture, and PTX for the last so that newer GPUs run too.
  list(POP_BACK LOWLIGHT_CUDA newest)
  list(TRANSFORM LOWLIGHT_CUDA APPEND -real)
  set(CMAKE_CUDA_ARCHITECTURES ${LOWLIGHT_CUDA} ${newest})
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS ${sources}/*.cu)
  target_sources(_native PRIVATE ${cuda_sources} ${sources}/cuda_bindings.cpp)
  target_compile_definitions(_native PRIVATE LOWLIGHT_WITH_CUDA)
  target_compile_options(_native PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr -lineinfo>)
  set_target_properties(_native PROPERTIES
    CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17)
endif()
