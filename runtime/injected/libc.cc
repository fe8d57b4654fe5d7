#include "runtime/injected/libc.h"

#include <ckpt.h>
#include <elf.h>
#include <sys/auxv.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>

#include "ckpt/sys/file.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/system_call.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

Elf64_auxv_t auxiliary_vector[64];
CR_THREAD_LOCAL int error_number = 0;

template <int kNumber>
long call_kernel(long a, long b, long c, long d, long e, long f) {
  const long result = sys(kNumber, a, b, c, d, e, f);
  return is_error(result) ? with_errno(result) : result;
}

struct KernelFunction {
  Text name;
  long (*call)(long, long, long, long, long, long);
};

// The functions whose wrappers the injected runtime calls. Each is a plain system call.
constexpr KernelFunction kKernelFunctions[] = {{"bind", call_kernel<SYS_bind>},
                                               {"clock_gettime", call_kernel<SYS_clock_gettime>},
                                               {"fchown", call_kernel<SYS_fchown>},
                                               {"fchownat", call_kernel<SYS_fchownat>},
                                               {"getrusage", call_kernel<SYS_getrusage>},
                                               {"getsockopt", call_kernel<SYS_getsockopt>},
                                               {"timer_settime", call_kernel<SYS_timer_settime>},
                                               {"ioctl", call_kernel<SYS_ioctl>},
                                               {"kill", call_kernel<SYS_kill>},
                                               {"mmap", call_kernel<SYS_mmap>},
                                               {"msgget", call_kernel<SYS_msgget>},
                                               {"readlinkat", call_kernel<SYS_readlinkat>},
                                               {"semget", call_kernel<SYS_semget>},
                                               {"shmget", call_kernel<SYS_shmget>},
                                               {"times", call_kernel<SYS_times>}};

size_t count_leading(const char* text, const char* letters, bool are_among) {
  size_t count = 0;
  while (text[count] != '\0' && (std::strchr(letters, text[count]) != nullptr) == are_among)
    count++;
  return count;
}

}  // namespace

void read_auxiliary_vector() {
  const Fd file(sys(SYS_openat, AT_FDCWD, "/proc/thread-self/auxv", O_RDONLY | O_CLOEXEC));
  sys(SYS_read, file.get(), auxiliary_vector, sizeof auxiliary_vector);
}

void* WrappedFunction::resolve_late() {
  for (const KernelFunction& function : kKernelFunctions) {
    if (function.name == name_) return address_ = reinterpret_cast<void*>(function.call);
  }
  die("internal error: the injected runtime lacks a function");
}

// No workaround for an older glibc applies.
uint64_t glibc_minor_version() { return 99; }

}  // namespace cr

using namespace cr;

// The C++ headers declare some of these as overloads, so each gets its symbol by name.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
const void* find_byte(const void* bytes, int wanted, size_t size) asm("memchr");
const char* find_letter(const char* text, int wanted) asm("strchr");

const void* find_byte(const void* bytes, int wanted, size_t size) {
  for (const auto* at = static_cast<const uint8_t*>(bytes); size > 0; size--, at++) {
    if (*at == static_cast<uint8_t>(wanted)) return at;
  }
  return nullptr;
}

const char* find_letter(const char* text, int wanted) {
  return static_cast<const char*>(find_byte(text, wanted, std::strlen(text) + 1));
}

extern "C" {

int memcmp(const void* one, const void* other, size_t size) {
  using Word [[gnu::may_alias, gnu::aligned(1)]] = uint64_t;
  const auto* left = static_cast<const uint8_t*>(one);
  const auto* right = static_cast<const uint8_t*>(other);
  size_t at = 0;
  while (at + sizeof(Word) <= size &&
         *reinterpret_cast<const Word*>(left + at) == *reinterpret_cast<const Word*>(right + at))
    at += sizeof(Word);
  while (at < size && left[at] == right[at]) at++;
  return at == size ? 0 : left[at] - right[at];
}

[[gnu::alias("memcmp")]] int bcmp(const void* one, const void* other, size_t size);

size_t strlen(const char* text) {
  size_t size = 0;
  while (text[size] != '\0') size++;
  return size;
}

int strncmp(const char* one, const char* other, size_t size) {
  return memcmp(one, other, std::min({size, strlen(one) + 1, strlen(other) + 1}));
}

size_t strspn(const char* text, const char* letters) { return count_leading(text, letters, true); }
size_t strcspn(const char* text, const char* letters) {
  return count_leading(text, letters, false);
}

int* __errno_location() { return &error_number; }

[[noreturn]] void __stack_chk_fail() { die("internal error: a stack has been overwritten"); }
[[noreturn]] void __chk_fail() { die("internal error: a buffer has been overrun"); }

unsigned long getauxval(unsigned long type) {
  for (const Elf64_auxv_t& entry : auxiliary_vector) {
    if (entry.a_type == type) return entry.a_un.a_val;
  }
  return 0;
}

// A device number has the low 8 bits of the minor, 12 of the major, the minor's other 24 and the
// major's other 20, in that order from the lowest.
unsigned gnu_dev_major(dev_t device) { return (device >> 8 & 0xfff) | (device >> 44) << 12; }
unsigned gnu_dev_minor(dev_t device) { return (device & 0xff) | (device >> 20 & 0xffffff) << 8; }
dev_t gnu_dev_makedev(unsigned high, unsigned low) {
  return (low & 0xff) | dev_t{high & 0xfff} << 8 | dev_t{low >> 8} << 20 | dev_t{high >> 12} << 44;
}

// A command runs with all signals blocked, which keeps checkpoints out already.
void ckpt_disable() {}
void ckpt_enable() {}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
