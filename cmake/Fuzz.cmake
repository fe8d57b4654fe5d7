# The libFuzzer targets, which scripts/fuzz builds and runs. They need clang.

ckpt_sources(ckpt_fuzzed_sources ckpt cli/analysis cli/report cli/core_file)
list(FILTER ckpt_fuzzed_sources EXCLUDE REGEX "/ckpt/sys/arena\\.cc$")

add_library(ckpt_fuzzed STATIC ${ckpt_fuzzed_sources} ${ckpt_node_protocol_sources})
target_link_libraries(ckpt_fuzzed PUBLIC ckpt_options ckpt_inspection)
target_compile_definitions(ckpt_fuzzed PUBLIC FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
target_compile_options(ckpt_fuzzed PUBLIC -O1 -g1 -fno-sanitize-recover=all
                       -fsanitize=fuzzer-no-link,address,undefined)
target_link_options(ckpt_fuzzed INTERFACE -fsanitize=address,undefined)

foreach(name image record proc agent seeds)
  add_executable(fuzz_${name} ${PROJECT_SOURCE_DIR}/fuzz/${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE ckpt_fuzzed)
  if(NOT name STREQUAL "seeds")
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()
