# Makes OUTPUT from OBJECTS, CORE and ZSTD. See Runtime.cmake.

string(REPLACE "|" ";" objects "${OBJECTS}")
list(FILTER objects INCLUDE REGEX "\\.o$")  # Not the precompiled header.
set(ENV{LC_ALL} C)
set(stubs)
foreach(function malloc calloc free ZSTD_trace_compress_begin ZSTD_trace_compress_end
                 ZSTD_trace_decompress_begin ZSTD_trace_decompress_end)
  list(APPEND stubs --wrap=${function})
endforeach()

# What our own objects give default visibility is what the program may see.
execute_process(COMMAND ${READELF} --wide --syms ${objects} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "(GLOBAL|WEAK) +DEFAULT +[0-9]+ [^\n]+" exported "${listing}")
list(TRANSFORM exported REPLACE ".* " "")
list(FILTER exported EXCLUDE REGEX "^_Z")
list(JOIN exported "\n" exported)
file(WRITE ${OUTPUT}.exports "${exported}\n")

execute_process(COMMAND ${LINKER} -r --force-group-allocation ${stubs} -o ${OUTPUT}.whole
                        ${objects} ${CORE} ${ZSTD}
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${OBJCOPY} --keep-global-symbols=${OUTPUT}.exports ${OUTPUT}.whole ${OUTPUT}
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${OUTPUT}.whole ${OUTPUT}.exports)
