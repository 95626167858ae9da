# Builds the page's files, and the two libraries that it uses, into the program.
find_file(CHASKI_MARKED marked.min.js PATH_SUFFIXES share/javascript/marked REQUIRED
          NO_CMAKE_FIND_ROOT_PATH PATHS /usr /usr/local DOC "marked's browser build")
find_path(CHASKI_PRISM prism-core.min.js PATH_SUFFIXES share/nodejs/prismjs/components REQUIRED
          NO_CMAKE_FIND_ROOT_PATH PATHS /usr /usr/local DOC "Prism's folder of components")

set(page_files "")
# add_page_file(NAME HEADING path...) serves the files, joined, as page/NAME.
function(add_page_file name heading)
  chaski_embed(literal "${heading}" ${ARGN})
  set(page_files "${page_files}{\"${name}\", ${literal}},\n" PARENT_SCOPE)
endfunction()

file(GLOB own_files CONFIGURE_DEPENDS page/*.html page/*.css page/*.js)
foreach(path IN LISTS own_files)
  cmake_path(GET path FILENAME name)
  add_page_file(${name} "" ${path})
endforeach()

add_page_file(marked.js "/* marked, (c) Christopher Jeffrey and MarkedJS, MIT licence */\n"
              ${CHASKI_MARKED})
# A language comes after those that it extends.
set(languages core markup css clike javascript typescript json yaml toml bash python c cpp csharp
              java kotlin swift go rust ruby lua r sql diff docker makefile)
list(TRANSFORM languages REPLACE ".+" "${CHASKI_PRISM}/prism-\\0.min.js")
add_page_file(prism.js "/* Prism, (c) Lea Verou, MIT licence */\n" ${languages})

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/page_files.inc CONTENT "@page_files@" @ONLY)
