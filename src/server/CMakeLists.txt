
set(page_files "")
foreach(name index.html style.css chat.js plots.js)
  file(READ page/${name} text)
  string(APPEND page_files "{\"${name}\", R\"page(${text})page\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/page_files.inc CONTENT "@page_files@" @ONLY)

chaski_library(server
  SOURCES access.cpp engine_thread.cpp http.cpp http_connection.cpp http_server.cpp mailbox.cpp
          memory_budget.cpp metrics.cpp named_adapters.cpp request_cost.cpp workers.cpp
          openai/structured_fields.cpp
          replica_chooser.cpp replicas.cpp router.cpp serve.cpp served_model.cpp page/page.cpp
          openai/body.cpp openai/chat.cpp openai/completions.cpp openai/conversation.cpp
          openai/generation.cpp openai/model_routes.cpp openai/request_fields.cpp openai/scores.cpp
          triton/generation.cpp triton/infer_routes.cpp triton/inputs.cpp triton/model_set.cpp
          triton/processing.cpp triton/requests.cpp triton/routes.cpp triton/signatures.cpp
          triton/tensor.cpp triton/words.cpp
  USES engine
  LINKS Boost::headers)
target_include_directories(chaski_server SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)

if(NOT CMAKE_CROSSCOMPILING)
  # It compiles in far less time, and the server's work is small beside the model's.
  target_compile_options(chaski_server PRIVATE $<$<NOT:$<BOOL:${CMAKE_CXX_CLANG_TIDY}>>:-O1>)
  add_subdirectory(grpc)
endif()
