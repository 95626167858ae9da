cmake_minimum_required(VERSION 3.22)
file(STRINGS include/chaski/version.h version REGEX kVersion)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(chaski VERSION ${version} LANGUAGES CXX
        DESCRIPTION "An inference engine and server for open language models")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction is off so that the source alone decides where a sum is rounded.
set(flags -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 raises the last two inside std::string and std::variant.
  list(APPEND flags -Wshadow=local -Wno-restrict -Wno-maybe-uninitialized)
  # A unity file includes sources, whose private types g++ then takes for a header's.
  list(APPEND flags -Wno-subobject-linkage)
  if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    # g++ raises this for any function that takes a temporary and returns a reference.
    list(APPEND flags -Wno-dangling-reference)
  endif()
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

set(CHASKI_SANITIZERS "" CACHE STRING "What to give clang's -fsanitize")
option(CHASKI_FUZZERS "Build the fuzzers, with libFuzzer" OFF)
if(CHASKI_SANITIZERS)
  add_compile_options(-fsanitize=${CHASKI_SANITIZERS} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${CHASKI_SANITIZERS} -fuse-ld=lld-22)
endif()

option(CHASKI_UNITY "Compile the sources of each folder as one file" ON)

option(CHASKI_LINT "Only list the compile commands of all sources, for clang-tidy" OFF)

option(CHASKI_CUDA "Build the CUDA module if nvcc is found" ON)
option(CHASKI_EVERY_CARD "Build machine code for Ada and Blackwell too, as packages do" OFF)
if(CHASKI_CUDA AND NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 12.3 QUIET)
endif()
if(CUDAToolkit_FOUND)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  # Without code of their own, Ada runs Ampere's, and the driver compiles Hopper's PTX for later cards.
  set(cards 80-real 90)
  if(DEFINED ENV{CUDAARCHS})
    set(cards $ENV{CUDAARCHS})
  elseif(CHASKI_EVERY_CARD)
    list(APPEND cards 89-real)
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
      list(APPEND cards 100-real 120-real)
    endif()
    # Compression keeps the wheel under 30 MB. Every driver that runs CUDA 13 can unpack the code.
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
      add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--compress-mode=size;-Xfatbin=-compress-all>")
    endif()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${cards} CACHE STRING "The GPUs to build for")
  enable_language(CUDA)
  # CMake before 3.25.2 does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(PkgConfig REQUIRED)

# A cross build is one static file, so it has no modules. Debian's libcurl does not link statically.
set(chaski_fmt fmt::fmt)
if(CMAKE_CROSSCOMPILING)
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
  add_library(chaski_fmt STATIC cmake/fmt.cpp)
  set(chaski_fmt chaski_fmt)
endif()

add_custom_target(generated_headers)

include(cmake/embed.cmake)
include(cmake/targets.cmake)
add_subdirectory(src)
if(NOT CMAKE_CROSSCOMPILING AND NOT CHASKI_SANITIZERS)
  add_subdirectory(packaging)
endif()

option(CHASKI_TESTS "Build the tests and benchmarks" ON)
if(CHASKI_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()

option(CHASKI_PYTHON "Build the Python package's module, with the nanobind of python3" OFF)
if(CHASKI_PYTHON)
  add_subdirectory(python)
endif()
