# find_package(ckpt) gives:
#   ckpt::ckpt     libckpt.so
#   ckpt::static   libckpt.a, for a program that must run where ckpt is not installed
#   ckpt::condor   Condor's interface, on top of libckpt.so
#   ckpt::command  the ckpt command

if(TARGET ckpt::ckpt)
  return()
endif()

# Through /lib, a link to /usr/lib on most systems, the prefix would seem to be the root.
get_filename_component(ckpt_PREFIX "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(ckpt_PREFIX "${ckpt_PREFIX}/../../.." ABSOLUTE)

add_library(ckpt::ckpt SHARED IMPORTED)
add_library(ckpt::static STATIC IMPORTED)
add_library(ckpt::condor STATIC IMPORTED)
add_executable(ckpt::command IMPORTED)
set_target_properties(ckpt::ckpt PROPERTIES IMPORTED_LOCATION "${ckpt_PREFIX}/lib/libckpt.so")
set_target_properties(ckpt::static PROPERTIES IMPORTED_LOCATION "${ckpt_PREFIX}/lib/libckpt.a"
                      INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS};pthread")
set_target_properties(ckpt::condor PROPERTIES IMPORTED_LOCATION "${ckpt_PREFIX}/lib/libckpt_condor.a"
                      INTERFACE_LINK_LIBRARIES ckpt::ckpt)
set_target_properties(ckpt::command PROPERTIES IMPORTED_LOCATION "${ckpt_PREFIX}/bin/ckpt")
set_target_properties(ckpt::ckpt ckpt::static PROPERTIES
                      INTERFACE_INCLUDE_DIRECTORIES "${ckpt_PREFIX}/include")
