# A program opens the module beside it. So in simulation/, chaski and cuda_test run on the host,
# and the cuda_test beside the real chaski runs on a card.
set(folder ${PROJECT_BINARY_DIR}/simulation)
find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS context)
get_property(kernels GLOBAL PROPERTY chaski_cuda_kernels)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(simulated_cuda MODULE simulation/block.cpp simulation/collectives.cpp
  simulation/simulated_gpu.cpp ${kernels})
target_include_directories(simulated_cuda PRIVATE simulation ${PROJECT_SOURCE_DIR}/src
                                                  ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(simulated_cuda PRIVATE Boost::context)
target_compile_options(simulated_cuda PRIVATE -Wno-unknown-pragmas -Wno-pass-failed -fno-strict-aliasing
  -fsanitize=alignment -fsanitize-undefined-trap-on-error -fno-semantic-interposition)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME chaski_cuda
                                                LIBRARY_OUTPUT_DIRECTORY ${folder})

chaski_test(cuda OF engine)
set_target_properties(cuda_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
add_dependencies(cuda_test simulated_cuda)

add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/cuda_test DEPENDS cuda_test
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:cuda_test> ${PROJECT_BINARY_DIR})
get_property(shared_programs GLOBAL PROPERTY chaski_modules)
list(REMOVE_ITEM shared_programs chaski_cuda)
list(APPEND shared_programs chaski cuda_product_benchmark)
list(TRANSFORM shared_programs REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE files)
add_custom_command(OUTPUT ${folder}/chaski DEPENDS ${shared_programs}
  COMMAND ${CMAKE_COMMAND} -E copy ${files} ${folder})
add_custom_target(cuda_programs ALL DEPENDS ${folder}/chaski ${PROJECT_BINARY_DIR}/cuda_test)
