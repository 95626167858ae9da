pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET GLOBAL yaml-cpp)

chaski_library(text USES base LINKS Boost::headers PkgConfig::PCRE2 PkgConfig::UTF8PROC
               PkgConfig::YAML)

find_library(CSV_LIBRARY csv REQUIRED)
target_link_libraries(chaski_text PRIVATE ${CSV_LIBRARY})
