find_file(CHASKI_CHART_JS chart.min.js PATH_SUFFIXES share/javascript/chart.js REQUIRED
          NO_CMAKE_FIND_ROOT_PATH PATHS /usr /usr/local DOC "Chart.js 3's browser build")
chaski_embed(script "" ${CHASKI_CHART_JS} ${CMAKE_CURRENT_SOURCE_DIR}/plot.js)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/plot_script.inc CONTENT "@script@" @ONLY)

chaski_library(report USES text)
target_include_directories(chaski_report SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
