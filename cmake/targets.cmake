# chaski_library(NAME SOURCES ... [USES folder...] [LINKS target...])
# One folder of src/ as the library chaski_NAME. USES names folders on lower floors.
function(chaski_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;LINKS" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND chaski_)
  add_library(chaski_${name} STATIC ${ARG_SOURCES})
  target_include_directories(chaski_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(chaski_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LINKS})
  # These shorten the cross builds. The others would lose ccache, and check the includes.
  if(NOT CMAKE_CROSSCOMPILING)
    return()
  elseif(name STREQUAL "base")
    target_precompile_headers(chaski_base PRIVATE <algorithm> <filesystem> <functional> <map>
      <memory> <optional> <span> <variant> <vector> <fmt/ranges.h> <nlohmann/json.hpp>)
  else()
    target_precompile_headers(chaski_${name} REUSE_FROM chaski_base)
  endif()
endfunction()

# chaski_module(NAME SOURCES ... [LINKS target...])
# libchaski_NAME.so beside the program, which opens it when it is needed.
function(chaski_module name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  add_library(chaski_${name} MODULE ${ARG_SOURCES})
  target_include_directories(chaski_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                    ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(chaski_${name} PRIVATE ${ARG_LINKS})
  # A sanitizer's functions are in the program.
  if(NOT CHASKI_SANITIZERS)
    target_link_options(chaski_${name} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(chaski_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set_property(GLOBAL APPEND PROPERTY chaski_modules chaski_${name})
endfunction()

# chaski_test(NAME [OF folder] SOURCES ... [LINKS target...])
# The tests of the folder NAME, or of that folder, as the program NAME_test.
function(chaski_test name)
  cmake_parse_arguments(ARG "" "OF" "SOURCES;LINKS" ${ARGN})
  if(NOT ARG_OF)
    set(ARG_OF ${name})
  endif()
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE chaski_${ARG_OF} ${ARG_LINKS} GTest::gmock
                                             GTest::gtest_main)
  # Optimising the test macros takes longer than running them.
  target_compile_options(${name}_test PRIVATE -O0)
  set(seconds 300)
  if(CMAKE_CROSSCOMPILING)
    set(seconds 1200) # An emulator runs them.
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT ${seconds})
endfunction()
