file(READ devices.json devices)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS devices.json)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/devices.inc CONTENT "R\"json(@devices@)json\"" @ONLY)

chaski_library(plan USES train)
target_include_directories(chaski_plan SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
