# cli/: the ckpt command.

include(${CMAKE_CURRENT_LIST_DIR}/Inspect.cmake)

find_path(CKPT_CLI11_INCLUDE CLI/CLI.hpp)
if(NOT CKPT_CLI11_INCLUDE)
  message(FATAL_ERROR "ckpt needs CLI11. Install libcli11-dev.")
endif()

# These touch no socket, so the unit tests and the fuzzers use them too.
set(ckpt_node_protocol_sources address_map.cc barrier_answers.cc frames.cc)
list(TRANSFORM ckpt_node_protocol_sources PREPEND ${PROJECT_SOURCE_DIR}/cli/nodes/)

ckpt_sources(ckpt_command_sources cli)
list(FILTER ckpt_command_sources EXCLUDE REGEX "/injected_runtime\\.S$")
add_executable(ckpt_command ${ckpt_command_sources} $<TARGET_OBJECTS:ckpt_injected_blob>)
set_target_properties(ckpt_command PROPERTIES OUTPUT_NAME ckpt)
target_include_directories(ckpt_command SYSTEM PRIVATE ${CKPT_CLI11_INCLUDE})
target_link_libraries(ckpt_command PRIVATE ckpt_hosted ckpt_inspection)
ckpt_precompile(ckpt_command filesystem functional map)
if(NOT CKPT_SANITIZE)
  target_compile_options(ckpt_command PRIVATE $<$<CONFIG:Release>:-O1>)
  # Each shared library adds to the time of every restart.
  target_link_options(ckpt_command PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:--gc-sections,--as-needed)
endif()

install(TARGETS ckpt_command DESTINATION bin)

# The names by which an MPI job starts its ranks through ckpt.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ckpt-mpi)
foreach(name srun ckpt-rsh)
  file(CREATE_LINK ../../bin/ckpt ${PROJECT_BINARY_DIR}/lib/ckpt-mpi/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/ckpt-mpi DESTINATION lib)

# So that `ckpt compile` works from the build tree too.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
if(NOT PROJECT_BINARY_DIR STREQUAL PROJECT_SOURCE_DIR)
  foreach(entry ckpt.h ckpt)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/${entry} ${PROJECT_BINARY_DIR}/include/${entry}
         SYMBOLIC)
  endforeach()
endif()
