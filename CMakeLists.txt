cmake_minimum_required(VERSION 3.21)

# The kernels need vector extensions, which MSVC lacks. pyproject.toml brings Zig's Clang instead.
if(CMAKE_HOST_WIN32 AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0])"
    OUTPUT_VARIABLE zig OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(TO_CMAKE_PATH "${zig}/zig.exe" zig)
  set(CMAKE_CXX_COMPILER "${zig}" c++)
  set(CMAKE_CXX_FLAGS_INIT "-target x86_64-windows-gnu")
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()
project(nncli LANGUAGES CXX)
if(WIN32 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "On Windows nncli needs Clang: GCC does not align vectors on the stack there.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(TARGET_PYTHON_HEADERS) # of a Python that cannot run on this machine
  find_package(Python REQUIRED COMPONENTS Interpreter)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
endif()
find_package(Threads REQUIRED)
if(NOT CYTHON) # a cross build names one that runs on this machine
  set(CYTHON ${Python_EXECUTABLE} -m cython)
endif()

# Not through the link nncli/runtime, which a checkout on Windows may have as a text file.
set(package nncli/runtime/backends/cpu)
set(cpu ${CMAKE_CURRENT_SOURCE_DIR}/runtime/backends/cpu)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${cpu}/kernels/*.cpp)
file(GLOB_RECURSE declarations CONFIGURE_DEPENDS ${cpu}/*.py ${cpu}/../../network/layers/*.py)
# A set with another base compiles only these files, which hold the int8 dot products.
set(byte_product_sources conv.cpp depthwise_int8.cpp gemm_int4.cpp gemm_int8.cpp
  gemm_int16.cpp matmul_int8.cpp peak.cpp table.cpp winograd_int8.cpp)

# The kernels' arguments are declared in Python, and each kernel by its NNCLI_KERNEL.
add_custom_command(
  OUTPUT declared
  BYPRODUCTS arguments.h fields.inc kernels.inc
  COMMAND ${Python_EXECUTABLE} -I ${cpu}/native/declare.py . ${byte_product_sources}
  COMMAND ${CMAKE_COMMAND} -E touch declared
  DEPENDS ${declarations} ${kernel_sources})
add_custom_target(declare DEPENDS declared)
include_directories(${cpu} ${CMAKE_CURRENT_BINARY_DIR})

add_custom_command(
  OUTPUT executor.cpp
  COMMAND ${CYTHON} --cplus -3 --module-name nncli.runtime.backends.cpu.executor
    ${cpu}/executor.pyx -o executor.cpp
  DEPENDS ${cpu}/executor.pyx ${cpu}/native/steps.pxi ${cpu}/native/plan.pxi)
set(executor_sources executor.cpp ${cpu}/native/pool.cpp)
if(TARGET_PYTHON_HEADERS)
  add_library(executor MODULE ${executor_sources})
  set_target_properties(executor PROPERTIES PREFIX "")
  target_include_directories(executor PRIVATE ${TARGET_PYTHON_HEADERS})
else()
  python_add_library(executor MODULE WITH_SOABI ${executor_sources})
  target_link_libraries(executor PRIVATE Python::NumPy)
endif()
add_dependencies(executor declare)
target_link_libraries(executor PRIVATE Threads::Threads)
target_compile_options(executor PRIVATE $<$<CONFIG:Release>:-O1>) # for a quick install
target_compile_definitions(executor PRIVATE NPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION)
install(TARGETS executor DESTINATION ${package})

# The kernels are compiled once for each instruction set, in a namespace of that name.
list(TRANSFORM byte_product_sources PREPEND ${cpu}/kernels/)
function(add_instruction_set name base)
  if(name STREQUAL base)
    add_library(${name} OBJECT ${kernel_sources})
    target_precompile_headers(${name} PRIVATE ${cpu}/kernels/kernel.h)
  else()
    add_library(${name} OBJECT ${byte_product_sources})
  endif()
  add_dependencies(${name} declare)
  target_compile_definitions(${name} PRIVATE
    NNCLI_ISA=${name} NNCLI_BASE=${base} NNCLI_ISA_NAME="${name}" NNCLI_ISA_HEADER="${name}.h")
  target_compile_options(${name} PRIVATE
    $<$<CONFIG:Release>:-O2> -fno-tree-slp-vectorize -fno-math-errno -ffp-contract=off ${ARGN})
  target_link_libraries(executor PRIVATE ${name})
endfunction()

# The compiler is asked, as in detect.h, since it may build for another processor than this one.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86)
check_cxx_symbol_exists(__aarch64__ "" targets_arm)

add_instruction_set(portable portable)
if(targets_x86)
  add_instruction_set(avx2 avx2 -mavx2 -mf16c -mfma -mbmi2)
  add_instruction_set(avx_vnni avx2 -mavx2 -mf16c -mfma -mbmi2)
  set(avx512_flags -mf16c -mfma -mbmi2 -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_instruction_set(avx512 avx512 ${avx512_flags})
  add_instruction_set(avx512_vnni avx512 ${avx512_flags} -mavx512vnni)
  # On x86, GCC interleaves the steps of independent vectors only if it is asked to.
  set_source_files_properties(${cpu}/kernels/activation.cpp ${cpu}/kernels/softmax.cpp PROPERTIES
    COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>"
    SKIP_PRECOMPILE_HEADERS ON)
elseif(targets_arm)
  # GCC's early scheduling moves a microkernel's loads ahead until its accumulators spill.
  set(in_order $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  add_instruction_set(neon neon ${in_order})
  add_instruction_set(neon_dot neon ${in_order} -march=armv8.2-a+dotprod)
  add_instruction_set(neon_i8mm neon ${in_order} -march=armv8.2-a+dotprod+i8mm)
  set_source_files_properties(${cpu}/kernels/gemm_bfloat16.cpp PROPERTIES
    COMPILE_OPTIONS -march=armv8.2-a+bf16 SKIP_PRECOMPILE_HEADERS ON)
  # Or GCC loads the next row's weights early, only to put them on the stack.
  set_source_files_properties(${cpu}/kernels/depthwise_int8.cpp PROPERTIES
    COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre> SKIP_PRECOMPILE_HEADERS ON)
endif()
# Plain loops, which the compiler vectorizes.
set(plain_sources arithmetic.cpp cast.cpp copy.cpp fixed_point_lstm.cpp indexed.cpp
  integers.cpp series.cpp)
list(TRANSFORM plain_sources PREPEND ${cpu}/kernels/)
set_source_files_properties(${plain_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
