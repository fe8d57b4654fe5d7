# The libraries with which the command reads images. Archives are preferred: the command then starts
# sooner, and runs on nodes that lack them.

find_package(nlohmann_json 3.9 REQUIRED)
find_library(CKPT_ELF NAMES libelf.a elf REQUIRED)
find_library(CKPT_UNWIND NAMES libunwind-x86_64.a unwind-x86_64 REQUIRED)
find_library(CKPT_ZLIB NAMES libz.a z REQUIRED)
find_library(CKPT_LZMA NAMES liblzma.a lzma REQUIRED)

# Debian 13's libelf.a lacks some of its own functions.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES ${CKPT_ELF} ${CKPT_ZLIB} ${CKPT_ZSTD_ARCHIVE} pthread)
set(CMAKE_REQUIRED_QUIET ON)
check_c_source_compiles(
  "#include <libelf.h>\nint main(void) { return elf_end(elf_begin(0, ELF_C_READ, 0)); }" CKPT_ELF_LINKS)
unset(CMAKE_REQUIRED_LIBRARIES)
if(NOT CKPT_ELF_LINKS)
  find_library(CKPT_SHARED_ELF libelf.so REQUIRED)
  set(CKPT_ELF ${CKPT_SHARED_ELF})
endif()

add_library(ckpt_inspection INTERFACE)
target_link_libraries(ckpt_inspection INTERFACE nlohmann_json::nlohmann_json
                      ${CKPT_UNWIND} ${CKPT_ELF} ${CKPT_ZLIB} ${CKPT_LZMA} ${CKPT_ZSTD_ARCHIVE}
                      pthread)
if(CKPT_UNWIND MATCHES "\\.a$")
  # The archive is not position-independent. Its one reference to libunwind.a, which would replace
  # the compiler's exception handling, serves only to resume a local frame.
  target_link_options(ckpt_inspection INTERFACE -no-pie LINKER:--defsym=_Ux86_64_setcontext=0)
endif()
