# restart/loader/: compiled on its own, checked, and embedded as bytes.

add_library(ckpt_loader OBJECT ${PROJECT_SOURCE_DIR}/restart/loader/loader.cc)
target_link_libraries(ckpt_loader PRIVATE ckpt_options)
target_compile_options(ckpt_loader PRIVATE
  -O2 -ffreestanding -fno-builtin -fno-exceptions -fno-stack-protector -fno-jump-tables
  -fno-asynchronous-unwind-tables -fno-function-sections -fno-lto -fno-sanitize=all -g0
  -mgeneral-regs-only
  $<$<CXX_COMPILER_ID:GNU>:-fno-reorder-blocks-and-partition -fno-reorder-functions>)

set(ckpt_loader_binary ${PROJECT_BINARY_DIR}/loader.bin)
add_custom_command(OUTPUT ${ckpt_loader_binary}
  COMMAND ${CMAKE_COMMAND} -DOBJECT=$<TARGET_OBJECTS:ckpt_loader> -DOUTPUT=${ckpt_loader_binary}
          -DREADELF=${CMAKE_READELF} -DOBJCOPY=${CMAKE_OBJCOPY}
          -P ${CMAKE_CURRENT_LIST_DIR}/ExtractLoader.cmake
  DEPENDS ckpt_loader $<TARGET_OBJECTS:ckpt_loader> ${CMAKE_CURRENT_LIST_DIR}/ExtractLoader.cmake
  VERBATIM)

set(ckpt_loader_blob_source ${PROJECT_SOURCE_DIR}/restart/loader/blob.S)
add_library(ckpt_loader_blob OBJECT ${ckpt_loader_blob_source} ${ckpt_loader_binary})
set_source_files_properties(${ckpt_loader_blob_source} PROPERTIES
  OBJECT_DEPENDS ${ckpt_loader_binary}
  COMPILE_DEFINITIONS CKPT_LOADER_BINARY="${ckpt_loader_binary}")
