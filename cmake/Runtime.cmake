# runtime/: libckpt.so and libckpt.a.

ckpt_sources(ckpt_runtime_sources runtime)
list(FILTER ckpt_runtime_sources EXCLUDE REGEX "/runtime/(condor|entry|injected)/")
add_library(ckpt_runtime OBJECT ${ckpt_runtime_sources} ${PROJECT_SOURCE_DIR}/ckpt/sys/arena.cc)
target_link_libraries(ckpt_runtime PRIVATE ckpt_in_job)
ckpt_precompile(ckpt_runtime)
# Every read() and write() of the job runs this code, so it is optimised for speed and not for size.
set_source_files_properties(
  ${PROJECT_SOURCE_DIR}/runtime/files/writes.cc
  ${PROJECT_SOURCE_DIR}/runtime/files/content_changes.cc
  ${PROJECT_SOURCE_DIR}/runtime/wrappers/waits/transfers.cc
  ${PROJECT_SOURCE_DIR}/runtime/wrappers/files/closes.cc
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)

# Links the runtime, the core and zstd into one object in which only the API and the wrappers are
# global, so that it cannot clash with a job's own zstd or C++ library. zstd's references to malloc,
# which no path of ours reaches, are pointed at stubs, and its optional trace hooks at nothing.
function(ckpt_sealed_runtime flavour)
  add_library(ckpt_${flavour}_entry OBJECT ${PROJECT_SOURCE_DIR}/runtime/entry/${flavour}.cc)
  target_link_libraries(ckpt_${flavour}_entry PRIVATE ckpt_in_job)
  set(object ${PROJECT_BINARY_DIR}/ckpt_${flavour}.o)
  set(inputs $<TARGET_OBJECTS:ckpt_${flavour}_entry> $<TARGET_OBJECTS:ckpt_runtime>)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_COMMAND} "-DOBJECTS=$<JOIN:${inputs},|>" -DCORE=$<TARGET_FILE:ckpt_core>
            -DZSTD=${CKPT_ZSTD_ARCHIVE} -DOUTPUT=${object} -DLINKER=${CMAKE_LINKER}
            -DREADELF=${CMAKE_READELF} -DOBJCOPY=${CMAKE_OBJCOPY}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/SealRuntime.cmake
    DEPENDS ckpt_${flavour}_entry ckpt_runtime ckpt_core ${inputs}
            ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/SealRuntime.cmake
    VERBATIM)
  string(TOUPPER ${flavour} type)
  add_library(ckpt_${flavour} ${type} ${object})
  set_target_properties(ckpt_${flavour} PROPERTIES OUTPUT_NAME ckpt LINKER_LANGUAGE C
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(ckpt_${flavour} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
endfunction()

ckpt_sealed_runtime(shared)
ckpt_sealed_runtime(static)
add_library(ckpt::ckpt ALIAS ckpt_shared)

# initfirst: a restart must begin before another library's constructor starts threads.
# now: lazy binding in a signal handler would need stack that a thread may not have.
# sort-section: small variables share a few pages, and each process of a job writes only to those.
target_link_options(ckpt_shared PRIVATE
  "LINKER:-z,initfirst,-z,now,-z,nodelete,-z,defs,--gc-sections,--as-needed,-Bsymbolic-functions"
  "LINKER:--sort-section=alignment")
target_link_libraries(ckpt_shared PRIVATE ${CMAKE_DL_LIBS} pthread)

install(TARGETS ckpt_shared ckpt_static LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
