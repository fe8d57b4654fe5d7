# A stranger's project. It takes ckpt from CKPT_URL if that is set, and else from an installation.
cmake_minimum_required(VERSION 3.20)
project(stranger C)

if(CKPT_URL)
  include(FetchContent)
  FetchContent_Declare(ckpt GIT_REPOSITORY ${CKPT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(ckpt)
else()
  find_package(ckpt 1.0 REQUIRED)
  add_executable(static_job job.c)
  target_link_libraries(static_job PRIVATE ckpt::static)
endif()

add_executable(job job.c)
target_link_libraries(job PRIVATE ckpt::ckpt)
