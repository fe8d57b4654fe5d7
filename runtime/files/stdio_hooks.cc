#include "runtime/files/stdio_hooks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

#include "ckpt/sys/forced.h"
#include "ckpt/sys/futex.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/content_changes.h"
#include "runtime/files/inherited_pipes.h"
#include "runtime/files/writes.h"
#include "runtime/signals/interrupted_wait.h"

namespace cr {
namespace {

// The order of the entries does not matter, since an entry is found by the function it points to.
constexpr size_t kEntriesInTable = 21;
constexpr const char* kTables[] = {"_IO_file_jumps", "_IO_wfile_jumps"};

ssize_t (*libc_write)(FILE*, const void*, ssize_t) = nullptr;
ssize_t (*libc_read)(FILE*, void*, ssize_t) = nullptr;
int (*libc_close)(FILE*) = nullptr;

// Repeats a read that one of ckpt's signals has interrupted, since the kernel does not restart a
// read from a socket that has a timeout.
ssize_t read_stream(FILE* stream, void* data, ssize_t size) {
  note_descriptor_use(stream->_fileno);
  const WaitState outer = wait_state;
  for (const int saved_errno = errno;; errno = saved_errno) {
    wait_state = WaitState::kOpen;
    const ssize_t done = libc_read(stream, data, size);
    const bool must_retry = wait_state == WaitState::kRetry;
    wait_state = outer;
    if (done >= 0 || errno != EINTR || !must_retry) return done;
  }
}

// libc's function writes until it is done or fails, and returns the number of bytes written.
ssize_t write_stream(FILE* stream, const void* data, ssize_t size) {
  if (!is_recorded(stream->_fileno)) return libc_write(stream, data, size);
  const int flags = stream->_flags;
  RecordedWrite recorded({stream->_fileno, Placement::kAtPosition, 0, static_cast<uint64_t>(size)});
  ssize_t done = libc_write(stream, data, size);
  if (done < size && recorded.has_freed_space()) {
    stream->_flags = flags;  // Clears the stream's error indicator.
    done += libc_write(stream, static_cast<const char*>(data) + done, size - done);
  }
  recorded.finish(done);
  return done;
}

int close_stream(FILE* stream) {
  return static_cast<int>(record_close(stream->_fileno, [&] { return libc_close(stream); }));
}

bool replace_entry(void** table, void* function, void* replacement) {
  void** const entry = std::find(table, table + kEntriesInTable, function);
  if (entry == table + kEntriesInTable) return false;
  const uint64_t page = round_down(address_of(entry), kPageSize);
  const bool is_protected = !can_store_to(page);
  if (is_protected && sys(SYS_mprotect, page, kPageSize, PROT_READ | PROT_WRITE) < 0) return false;
  *entry = replacement;
  if (is_protected) sys(SYS_mprotect, page, kPageSize, PROT_READ);
  return true;
}

}  // namespace

bool hook_stdio() {
  void* const write = dlsym(RTLD_NEXT, "_IO_file_write");
  void* const read = dlsym(RTLD_NEXT, "_IO_file_read");
  libc_read = reinterpret_cast<decltype(libc_read)>(read);
  void* const close = dlsym(RTLD_NEXT, "_IO_file_close");
  libc_write = reinterpret_cast<decltype(libc_write)>(write);
  libc_close = reinterpret_cast<decltype(libc_close)>(close);
  return !forced("no-stdio-hooks") && read != nullptr && write != nullptr && close != nullptr &&
         std::ranges::all_of(kTables, [&](const char* name) {
           auto* const table = static_cast<void**>(dlsym(RTLD_NEXT, name));
           return table != nullptr &&
                  replace_entry(table, read, reinterpret_cast<void*>(read_stream)) &&
                  replace_entry(table, write, reinterpret_cast<void*>(write_stream)) &&
                  replace_entry(table, close, reinterpret_cast<void*>(close_stream));
         });
}

bool does_dprintf_use_stdio() { return glibc_minor_version() < 37 && !forced("new-dprintf"); }

}  // namespace cr
