# The unit tests, and the jobs that the tests in tests/system checkpoint.

find_package(GTest REQUIRED)
find_library(CKPT_RAPIDCHECK rapidcheck REQUIRED)

ckpt_sources(ckpt_unit_sources tests/unit)
add_executable(ckpt_unit_tests ${ckpt_unit_sources} ${ckpt_node_protocol_sources})
target_compile_options(ckpt_unit_tests PRIVATE -O0)
target_link_libraries(ckpt_unit_tests PRIVATE ckpt_hosted GTest::gtest_main ${CKPT_RAPIDCHECK})
# conda-forge's GoogleTest needs a newer libstdc++ than its compilers link with, and finds it when it runs.
target_link_options(ckpt_unit_tests PRIVATE LINKER:--allow-shlib-undefined)

# Each source in tests/jobs is one program. Those in tests/jobs/linked use the API.
file(GLOB ckpt_job_sources CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/tests/jobs/*.c ${PROJECT_SOURCE_DIR}/tests/jobs/*.cc
     ${PROJECT_SOURCE_DIR}/tests/jobs/linked/*.c ${PROJECT_SOURCE_DIR}/tests/jobs/linked/*.cc)
foreach(source ${ckpt_job_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(job_${name} ${source})
  set_target_properties(job_${name} PROPERTIES OUTPUT_NAME ${name} BUILD_RPATH_USE_ORIGIN ON
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/jobs)
  target_compile_definitions(job_${name} PRIVATE _GNU_SOURCE)
  target_compile_options(job_${name} PRIVATE -O1 -g)
  target_link_libraries(job_${name} PRIVATE ckpt_options pthread dl rt m)
  if(source MATCHES "/linked/[^/]*$")
    target_link_libraries(job_${name} PRIVATE ckpt::ckpt)
  endif()
endforeach()

# Some jobs are linked a second time, into jobs/static, if this host has libc.a.
if(CKPT_CAN_LINK_STATICALLY)
  foreach(name file_calls handles job_control memory process random_files settings
               signal_sources threads traced transfers waits)
    add_executable(static_job_${name} $<TARGET_OBJECTS:job_${name}>)
    set_target_properties(static_job_${name} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/jobs/static)
    target_link_libraries(static_job_${name} PRIVATE -static pthread dl rt m)
  endforeach()
endif()

# The audit, the rounds of generated jobs and the fault injection. They share no code with ckpt.
ckpt_sources(ckpt_check_sources tests/checks)
add_executable(ckpt_checks ${ckpt_check_sources})
set_target_properties(ckpt_checks PROPERTIES OUTPUT_NAME checks
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/jobs)
target_compile_options(ckpt_checks PRIVATE -O1)
target_precompile_headers(ckpt_checks PRIVATE <algorithm> <functional> <map> <string> <vector>)
target_link_libraries(ckpt_checks PRIVATE ckpt_warnings)
