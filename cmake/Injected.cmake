# runtime/injected/: the runtime for programs that LD_PRELOAD cannot enter. It is linked without libc,
# as a program that the tracer can copy to any address, and the command embeds it as bytes.

ckpt_sources(ckpt_injected_sources runtime/injected)
add_library(ckpt_injected OBJECT ${ckpt_injected_sources})
target_link_libraries(ckpt_injected PRIVATE ckpt_in_job)
# The compiler would turn the loop in strlen() into a call of strlen().
set_source_files_properties(${PROJECT_SOURCE_DIR}/runtime/injected/libc.cc PROPERTIES
                            COMPILE_OPTIONS -fno-builtin)

# The linker drops whatever the entry point does not reach, which is most of the wrappers. A call of
# a libc function that runtime/injected/libc.cc lacks is an undefined symbol.
set(ckpt_shared_objects $<FILTER:$<TARGET_OBJECTS:ckpt_runtime>,INCLUDE,\\.o$>)
add_executable(ckpt_injected_program $<TARGET_OBJECTS:ckpt_injected>
  $<FILTER:${ckpt_shared_objects},EXCLUDE,/runtime/\(api/|startup/|core/wrapped_function\)>)
set_target_properties(ckpt_injected_program PROPERTIES LINKER_LANGUAGE C
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(ckpt_injected_program PRIVATE ckpt_core gcc)
target_link_options(ckpt_injected_program PRIVATE -static-pie -nostdlib -s
  "LINKER:--entry=cr_injected_entry,--gc-sections,--no-export-dynamic,-z,norelro"
  "LINKER:--wrap=malloc,--wrap=calloc,--wrap=free")
# The tracer applies only plain relative relocations.
check_linker_flag(C "LINKER:--fatal-warnings,-z,nopack-relative-relocs" CKPT_CAN_UNPACK_RELOCATIONS)
if(CKPT_CAN_UNPACK_RELOCATIONS)
  target_link_options(ckpt_injected_program PRIVATE "LINKER:-z,nopack-relative-relocs")
endif()

set(ckpt_injected_binary ${PROJECT_BINARY_DIR}/ckpt_injected_program)
set(ckpt_injected_blob_source ${PROJECT_SOURCE_DIR}/cli/launch/injected_runtime.S)
add_library(ckpt_injected_blob OBJECT ${ckpt_injected_blob_source})
add_dependencies(ckpt_injected_blob ckpt_injected_program)
set_source_files_properties(${ckpt_injected_blob_source} PROPERTIES
  OBJECT_DEPENDS ${ckpt_injected_binary}
  COMPILE_DEFINITIONS CKPT_INJECTED_BINARY="${ckpt_injected_binary}")
