pkg_check_modules(MINIZIP REQUIRED IMPORTED_TARGET GLOBAL minizip)

chaski_library(checkpoint EXCEPT "hub/(no_)?(http|digest)"
  USES chat LINKS PkgConfig::MINIZIP)
target_include_directories(chaski_checkpoint SYSTEM PRIVATE ${MINIZIP_INCLUDEDIR}/minizip)
if(CMAKE_CROSSCOMPILING)
  target_sources(chaski_checkpoint PRIVATE hub/no_http.cpp hub/no_digest.cpp)
else()
  find_package(CURL REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  target_sources(chaski_checkpoint PRIVATE hub/http.cpp hub/digest.cpp)
  target_link_libraries(chaski_checkpoint PRIVATE CURL::libcurl OpenSSL::Crypto)
endif()
