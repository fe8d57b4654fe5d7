# The installed tree, which can be moved as a whole.

set(ckpt_packaging ${PROJECT_SOURCE_DIR}/packaging)
set(ckpt_generated ${PROJECT_BINARY_DIR}/packaging)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include)

# The runtime puts this directory on the path of the job's Python programs.
foreach(file __init__.py py.typed)
  configure_file(${PROJECT_SOURCE_DIR}/python/ckpt/${file}
                 ${PROJECT_BINARY_DIR}/lib/ckpt-python/ckpt/${file} COPYONLY)
  install(FILES ${PROJECT_SOURCE_DIR}/python/ckpt/${file} DESTINATION lib/ckpt-python/ckpt)
endforeach()

# A project that takes ours in through FetchContent gets the names that the package has.
add_library(ckpt::static ALIAS ckpt_static)
add_executable(ckpt::command ALIAS ckpt_command)
if(NOT ckpt_is_top_level AND TARGET ckpt_fortran_module)
  foreach(library ckpt_shared ckpt_static)
    add_dependencies(${library} ckpt_fortran_module)
    target_include_directories(${library} INTERFACE ${PROJECT_BINARY_DIR}/include)
  endforeach()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${ckpt_generated}/ckptConfigVersion.cmake
                                 VERSION ${PROJECT_VERSION} COMPATIBILITY SameMajorVersion)
install(FILES ${ckpt_packaging}/ckptConfig.cmake ${ckpt_generated}/ckptConfigVersion.cmake
        DESTINATION lib/cmake/ckpt)

configure_file(${ckpt_packaging}/ckpt.pc.in ${ckpt_generated}/ckpt.pc @ONLY)
install(FILES ${ckpt_generated}/ckpt.pc DESTINATION lib/pkgconfig)

configure_file(${ckpt_packaging}/modulefile.in ${ckpt_generated}/modulefile @ONLY)
install(FILES ${ckpt_generated}/modulefile DESTINATION share/modulefiles/ckpt
        RENAME ${PROJECT_VERSION})

foreach(section 1 3)
  configure_file(${ckpt_packaging}/man/ckpt.${section}.in ${ckpt_generated}/ckpt.${section} @ONLY)
  install(FILES ${ckpt_generated}/ckpt.${section} DESTINATION share/man/man${section})
endforeach()

install(FILES ${ckpt_packaging}/completion.bash DESTINATION share/bash-completion/completions
        RENAME ckpt)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/ckpt)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION share/doc/ckpt OPTIONAL)

if(ckpt_is_top_level)
  include(${CMAKE_CURRENT_LIST_DIR}/Packaging.cmake)
endif()
