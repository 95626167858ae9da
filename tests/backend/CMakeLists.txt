chaski_test(backend)

# The linker keeps one copy of a weak function, so one path's instructions could reach another path.
# Sanitizers keep functions out of line, and cannot follow the simulation's fibres.
if(CHASKI_SANITIZERS)
  return()
endif()

add_test(NAME KernelPaths.ShareNoFunction
  COMMAND ${CMAKE_NM} --defined-only $<TARGET_OBJECTS:chaski_kernels> COMMAND_EXPAND_LISTS)
set_tests_properties(KernelPaths.ShareNoFunction PROPERTIES FAIL_REGULAR_EXPRESSION " W ")

if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(cuda)
endif()
