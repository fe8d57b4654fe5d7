# How everything is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ${ckpt_is_top_level})
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

# The build tree is laid out as the installed one, since the command finds the runtime beside itself.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Some tests and a benchmark need libc.a.
include(CheckLinkerFlag)
check_linker_flag(C -static CKPT_CAN_LINK_STATICALLY)

add_library(ckpt_warnings INTERFACE)
target_compile_options(ckpt_warnings INTERFACE
  $<$<COMPILE_LANGUAGE:C,CXX>:-Wall -Wextra -Wshadow -Wno-missing-field-initializers>
  $<$<BOOL:${CKPT_WERROR}>:-Werror>)
# GCC 12 reports overlaps and unset bytes inside std::basic_string that cannot happen.
target_compile_options(ckpt_warnings INTERFACE
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict -Wno-maybe-uninitialized>)

add_library(ckpt_options INTERFACE)
target_link_libraries(ckpt_options INTERFACE ckpt_warnings)
target_include_directories(ckpt_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ckpt_options INTERFACE CKPT_VERSION="${PROJECT_VERSION}")
target_compile_options(ckpt_options INTERFACE -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)

# For code that runs inside a job: no libstdc++, and no stack protector, whose canary changes with
# the thread pointer.
add_library(ckpt_in_job INTERFACE)
target_link_libraries(ckpt_in_job INTERFACE ckpt_options)
target_compile_options(ckpt_in_job INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-plt
                            -fvisibility-inlines-hidden>
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>
  $<$<CONFIG:Release>:-Os>
  -fvisibility=hidden -fno-stack-protector -U_FORTIFY_SOURCE -ffunction-sections -fdata-sections)

# Unoptimised, std::basic_string keeps calls to operator new, which the runtime does not have.
target_compile_options(ckpt_in_job INTERFACE $<$<NOT:$<CONFIG:Release>>:-O1>)

add_library(ckpt_sanitizers INTERFACE)
if(CKPT_SANITIZE)
  set(ckpt_sanitizer_flags -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(ckpt_sanitizers INTERFACE ${ckpt_sanitizer_flags} -O0 -g1)
  target_link_options(ckpt_sanitizers INTERFACE ${ckpt_sanitizer_flags})
endif()

# Sets `variable` to the sources in and below the given folders.
function(ckpt_sources variable)
  set(patterns)
  foreach(folder ${ARGN})
    list(APPEND patterns ${PROJECT_SOURCE_DIR}/${folder}/*.cc ${PROJECT_SOURCE_DIR}/${folder}/*.S)
  endforeach()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Most sources spend more time in these headers than in their own code.
function(ckpt_precompile target)
  foreach(header algorithm array atomic cstring ckpt/state/kind/kind.h ${ARGN})
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()
