# What scripts/bench measures.

add_executable(ckpt_workload EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/workload.c)
set_target_properties(ckpt_workload PROPERTIES OUTPUT_NAME workload)
target_link_libraries(ckpt_workload PRIVATE ckpt_warnings m)

add_executable(ckpt_linked_workload EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/workload.c)
set_target_properties(ckpt_linked_workload PROPERTIES OUTPUT_NAME linked_workload)
target_link_libraries(ckpt_linked_workload PRIVATE ckpt_warnings m ckpt::ckpt)

add_executable(ckpt_file_workload EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/file_workload.c)
set_target_properties(ckpt_file_workload PROPERTIES OUTPUT_NAME file_workload)
target_link_libraries(ckpt_file_workload PRIVATE ckpt_warnings)

add_custom_target(ckpt_bench DEPENDS ckpt_command ckpt_shared ckpt_workload ckpt_linked_workload
                  ckpt_file_workload)

if(CKPT_CAN_LINK_STATICALLY)
  add_executable(ckpt_static_workload EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/static_workload.c)
  set_target_properties(ckpt_static_workload PROPERTIES OUTPUT_NAME static_workload)
  target_link_libraries(ckpt_static_workload PRIVATE ckpt_warnings -static)
  add_dependencies(ckpt_bench ckpt_static_workload)
endif()

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(CKPT_FUSE QUIET IMPORTED_TARGET fuse3)
endif()
if(CKPT_FUSE_FOUND)
  add_executable(ckpt_slow_store EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/slow_store.c)
  set_target_properties(ckpt_slow_store PROPERTIES OUTPUT_NAME slow_store)
  target_compile_definitions(ckpt_slow_store PRIVATE _GNU_SOURCE)
  target_compile_options(ckpt_slow_store PRIVATE -Wno-unused-parameter)
  target_link_libraries(ckpt_slow_store PRIVATE PkgConfig::CKPT_FUSE pthread)
  add_dependencies(ckpt_bench ckpt_slow_store)
endif()
