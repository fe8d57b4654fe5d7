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
