# Condor's library and the Fortran module.

ckpt_sources(ckpt_condor_sources runtime/condor)
add_library(ckpt_condor STATIC ${ckpt_condor_sources})
add_library(ckpt::condor ALIAS ckpt_condor)
set_target_properties(ckpt_condor PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(ckpt_condor PRIVATE ckpt_in_job INTERFACE ckpt::ckpt)
install(TARGETS ckpt_condor DESTINATION lib)

# The module holds only interfaces, so nothing of Fortran's is linked and the language need not be
# enabled.
find_program(CKPT_GFORTRAN gfortran)
if(CKPT_GFORTRAN)
  set(ckpt_module_source ${PROJECT_SOURCE_DIR}/include/ckpt/ckpt_module.f90)
  set(ckpt_module ${PROJECT_BINARY_DIR}/include/ckpt_module.mod)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
  add_custom_command(OUTPUT ${ckpt_module} DEPENDS ${ckpt_module_source} VERBATIM
    COMMAND ${CKPT_GFORTRAN} -fsyntax-only -J ${PROJECT_BINARY_DIR}/include ${ckpt_module_source}
    COMMAND ${CMAKE_COMMAND} -E touch ${ckpt_module})
  add_custom_target(ckpt_fortran_module ALL DEPENDS ${ckpt_module})
  install(FILES ${ckpt_module} DESTINATION include)
else()
  message(STATUS "No gfortran: ckpt_module.f90 is installed, but not compiled")
endif()

# The tests build the examples as a user would. This only tells the linter and editors their flags.
if(CKPT_BUILD_TESTS)
  add_library(ckpt_examples OBJECT EXCLUDE_FROM_ALL
              ${PROJECT_SOURCE_DIR}/examples/c/primes.c ${PROJECT_SOURCE_DIR}/examples/cpp/collatz.cc)
  target_link_libraries(ckpt_examples PRIVATE ckpt_options)
endif()
