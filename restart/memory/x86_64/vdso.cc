// A function of the vDSO may be only five bytes long, and this kernel's vDSO can be any distance
// away. So each function is patched with a near jump to a stub. The stubs go at the end of the
// vDSO's pages, beyond its loaded segments.

#include "restart/memory/x86_64/vdso.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "ckpt/sys/syscall.h"
#include "restart/memory/x86_64/vdso_symbols.h"

namespace cr {
namespace {

constexpr size_t kNearJumpSize = 5;
constexpr size_t kStubSize = 24;
constexpr size_t kLargestVdso = 1 << 20;

struct Fallback {
  Text name;
  int32_t system_call;
};

constexpr Fallback kFallbacks[] = {
    {"clock_gettime", SYS_clock_gettime},
    {"clock_getres", SYS_clock_getres},
    {"gettimeofday", SYS_gettimeofday},
    {"time", SYS_time},
    {"getcpu", SYS_getcpu},
};

class Code {
 public:
  explicit Code(uint8_t* at) : at_(at) {}

  void jump_near(int32_t distance) { put({0xe9}, distance); }
  void jump_far(uint64_t address) { put({0xff, 0x25, 0, 0, 0, 0}, address); }  // jmp *0(%rip)

  void call_kernel(int32_t number) {
    put({0xb8}, number);      // mov $number, %eax
    put({0x0f, 0x05, 0xc3});  // syscall; ret
  }

  void return_enosys() {
    put({0x48, 0xc7, 0xc0}, int32_t{-ENOSYS});  // mov $-ENOSYS, %rax
    put({0xc3});                                // ret
  }

  // Always makes the system call, because the job's generator states were sized for the old
  // kernel's vDSO and must not be passed to another. A fifth argument of -1 asks for that size, and
  // gets ENOSYS.
  void get_random() {
    put({0x49, 0x83, 0xf8, 0xff});  // cmp $-1, %r8
    put({0x74, 0x08});              // je past the call
    call_kernel(SYS_getrandom);
    return_enosys();
  }

 private:
  void put(std::initializer_list<uint8_t> bytes) { at_ = std::ranges::copy(bytes, at_).out; }

  template <class T>
  void put(std::initializer_list<uint8_t> opcode, T operand) {
    put(opcode);
    std::memcpy(at_, &operand, sizeof operand);
    at_ += sizeof operand;
  }

  uint8_t* at_;
};

void write_stub(Code stub, Text name, const VdsoSymbols& present, uint64_t present_address) {
  const auto successor = std::ranges::find(present.functions, name, &VdsoFunction::name);
  const auto* fallback = std::ranges::find(kFallbacks, name, &Fallback::name);
  if (name == "getrandom") {
    stub.get_random();
  } else if (successor != present.functions.end()) {
    stub.jump_far(present_address + successor->offset);
  } else if (fallback != std::end(kFallbacks)) {
    stub.call_kernel(fallback->system_call);
  } else {
    stub.return_enosys();
  }
}

bool has_room_for_patches(const VdsoSymbols& symbols, size_t image_size) {
  uint64_t free_from = sizeof(Elf64_Ehdr);
  for (const VdsoFunction& function : symbols.functions) {
    if (function.offset < free_from) return false;
    free_from = function.offset + kNearJumpSize;
  }
  return std::max(free_from, symbols.loaded_size) + symbols.functions.size() * kStubSize <=
         image_size;
}

// Removes the section headers if stubs overwrite them, or debuggers would read stubs as headers.
void drop_sections_beyond(std::span<uint8_t> image, uint64_t limit) {
  Elf64_Ehdr header{};
  std::memcpy(&header, image.data(), sizeof header);
  if (header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr) <= limit) return;
  header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  std::memcpy(image.data(), &header, sizeof header);
}

}  // namespace

bool same_vdso(ByteView saved, ByteView present) { return text_of(saved) == text_of(present); }

Status redirect_vdso(std::span<uint8_t> saved, uint64_t /*saved_address*/, ByteView present,
                     uint64_t present_address) {
  if (saved.empty()) return {};
  std::optional<VdsoSymbols> old =
      saved.size() <= kLargestVdso ? read_vdso_symbols(saved) : std::nullopt;
  if (!old) return failure("the image is damaged: the job's vDSO is not a valid ELF file");
  if (!has_room_for_patches(*old, saved.size())) {
    return wrong_host(
        "the job's vDSO cannot be redirected to this kernel's; resume it under the "
        "kernel that saved it");
  }

  // If this kernel's vDSO cannot be parsed, the stubs make system calls, which work on any kernel.
  const VdsoSymbols successors = read_vdso_symbols(present).value_or(VdsoSymbols{});
  size_t stub = saved.size() - old->functions.size() * kStubSize;
  drop_sections_beyond(saved, stub);
  for (const VdsoFunction& function : old->functions) {
    write_stub(Code(&saved[stub]), function.name, successors, present_address);
    Code(&saved[function.offset])
        .jump_near(static_cast<int32_t>(stub - function.offset - kNearJumpSize));
    stub += kStubSize;
  }
  return {};
}

}  // namespace cr
