# Cuts the loader's code out of OBJECT into OUTPUT, after making sure that it can run from any address
# with nothing else in memory.

set(ENV{LC_ALL} C)
execute_process(COMMAND ${READELF} --wide --relocs --syms ${OBJECT} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " (FUNC|OBJECT|TLS) " definitions "${listing}")
if(listing MATCHES "Relocation section" OR NOT definitions STREQUAL " FUNC "
   OR NOT listing MATCHES " 0+ +[0-9x]+ FUNC [^\n]* cr_loader\n")
  message(FATAL_ERROR
          "The loader must be one function, with no data and no relocations. It has:\n${listing}")
endif()
execute_process(COMMAND ${OBJCOPY} --output-target=binary --only-section=.text ${OBJECT} ${OUTPUT}
                COMMAND_ERROR_IS_FATAL ANY)
