# Lowest floor first: a folder uses only folders above it in this list.
add_subdirectory(base)
add_subdirectory(quant)
add_subdirectory(text)
add_subdirectory(checkpoint)
add_subdirectory(model)
add_subdirectory(backend)
