
set(page_files "")
foreach(name index.html style.css chat.js plots.js)
  file(READ page/${name} text)
  string(APPEND page_files "{\"${name}\", R\"page(${text})page\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/page_files.inc CONTENT "@page_files@" @ONLY)

chaski_library(server EXCEPT grpc/ USES engine LINKS Boost::headers)
target_include_directories(chaski_server SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)

if(NOT CMAKE_CROSSCOMPILING)
  # It compiles in far less time, and the server's work is small beside the model's.
  target_compile_options(chaski_server PRIVATE -O1)
  add_subdirectory(grpc)
endif()
