# chaski_sources(TARGET [FOLDERS folder...] [EXCEPT regex...])
# Adds the .cpp files of FOLDERS, or else of this folder and all below it.
function(chaski_sources target)
  cmake_parse_arguments(ARG "" "" "FOLDERS;EXCEPT" ${ARGN})
  if(ARG_FOLDERS)
    list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
    file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
    list(JOIN ARG_EXCEPT "|" skipped)
    if(skipped AND name MATCHES "^(${skipped})")
      continue()
    endif()
    target_sources(${target} PRIVATE ${source})
    # Each folder compiles as one file, so the headers that its sources share are read once.
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CHASKI_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# chaski_library(NAME [EXCEPT regex...] [USES folder...] [LINKS target...])
# One folder of src/ as the library chaski_NAME. USES names folders on lower floors.
function(chaski_library name)
  cmake_parse_arguments(ARG "" "" "EXCEPT;USES;LINKS" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND chaski_)
  add_library(chaski_${name} STATIC)
  chaski_sources(chaski_${name} EXCEPT ${ARG_EXCEPT})
  target_include_directories(chaski_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(chaski_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LINKS})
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

# chaski_test(NAME [OF folder] [LINKS target...])
# The tests of the folder NAME, or of that folder, as the program NAME_test.
function(chaski_test name)
  cmake_parse_arguments(ARG "" "OF" "LINKS" ${ARGN})
  if(NOT ARG_OF)
    set(ARG_OF ${name})
  endif()
  add_executable(${name}_test)
  chaski_sources(${name}_test FOLDERS ${CMAKE_CURRENT_SOURCE_DIR})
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
