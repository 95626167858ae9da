find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(base)
add_subdirectory(text)
add_subdirectory(checkpoint)
add_subdirectory(backend)
add_subdirectory(engine)
