# ckpt/, restart/ and supervisor/: the code that the runtime and the command share.

find_library(CKPT_ZSTD_ARCHIVE libzstd.a)
find_path(CKPT_XXHASH_INCLUDE xxhash.h)
if(NOT CKPT_ZSTD_ARCHIVE OR NOT CKPT_XXHASH_INCLUDE)
  message(FATAL_ERROR "ckpt needs libzstd.a and xxhash.h. Install libzstd-dev and libxxhash-dev.")
endif()

ckpt_sources(ckpt_core_sources ckpt restart supervisor)
list(FILTER ckpt_core_sources EXCLUDE REGEX "/ckpt/sys/(arena|malloc_allocator)\\.cc$")
list(FILTER ckpt_core_sources EXCLUDE REGEX "/restart/loader/")

# The runtime is part of every image, and only the page pipeline is worth space for speed.
ckpt_sources(ckpt_pipeline_sources ckpt/image ckpt/record)
set_source_files_properties(${ckpt_pipeline_sources} PROPERTIES
                            COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)
set_property(SOURCE ${PROJECT_SOURCE_DIR}/ckpt/image/format/x86_64/avx2.cc
             APPEND PROPERTY COMPILE_OPTIONS -mavx2)

include(${CMAKE_CURRENT_LIST_DIR}/Loader.cmake)

add_library(ckpt_core STATIC ${ckpt_core_sources} $<TARGET_OBJECTS:ckpt_loader_blob>)
target_link_libraries(ckpt_core PRIVATE ckpt_in_job PUBLIC ${CKPT_ZSTD_ARCHIVE})
ckpt_precompile(ckpt_core)

# The same for programs of our own, which may use malloc and the sanitizers.
add_library(ckpt_malloc_allocator OBJECT ${PROJECT_SOURCE_DIR}/ckpt/sys/malloc_allocator.cc)
target_link_libraries(ckpt_malloc_allocator PRIVATE ckpt_options ckpt_sanitizers)
add_library(ckpt_hosted INTERFACE)
target_sources(ckpt_hosted INTERFACE $<TARGET_OBJECTS:ckpt_malloc_allocator>)
target_link_libraries(ckpt_hosted INTERFACE ckpt_options ckpt_sanitizers)
if(CKPT_SANITIZE)
  add_library(ckpt_sanitized_core STATIC ${ckpt_core_sources} $<TARGET_OBJECTS:ckpt_loader_blob>)
  target_link_libraries(ckpt_sanitized_core PRIVATE ckpt_in_job ckpt_sanitizers
                        PUBLIC ${CKPT_ZSTD_ARCHIVE})
  ckpt_precompile(ckpt_sanitized_core)
  target_link_libraries(ckpt_hosted INTERFACE ckpt_sanitized_core)
else()
  target_link_libraries(ckpt_hosted INTERFACE ckpt_core)
endif()
