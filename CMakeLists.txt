cmake_minimum_required(VERSION 3.20)
project(ckpt VERSION 1.0.0 LANGUAGES C CXX ASM
        DESCRIPTION "Checkpoint and restart for Linux jobs, without root")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "ckpt runs on Linux x86-64 only.")
endif()

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" ckpt_is_top_level)
option(CKPT_BUILD_TESTS "Build the tests" OFF)
option(CKPT_FUZZ "Build the fuzzers; see scripts/fuzz" OFF)
option(CKPT_WERROR "Treat warnings as errors" OFF)
option(CKPT_SANITIZE "Build the command and the unit tests with AddressSanitizer and UBSan" OFF)

if(ckpt_is_top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Options.cmake)
include(cmake/Core.cmake)
include(cmake/Runtime.cmake)
include(cmake/Languages.cmake)
include(cmake/Command.cmake)
include(cmake/Install.cmake)

if(CKPT_BUILD_TESTS)
  include(cmake/Tests.cmake)
endif()
if(ckpt_is_top_level)
  include(cmake/Bench.cmake)
endif()
if(CKPT_FUZZ)
  include(cmake/Fuzz.cmake)
endif()
