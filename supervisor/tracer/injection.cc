#include "supervisor/tracer/injection.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <cstring>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/preload.h"
#include "supervisor/tracer/ptrace.h"
#include "supervisor/tracer/x86_64/registers.h"

namespace cr {
namespace {

ByteView runtime_file;

template <class T>
const T& at_offset(uint64_t offset) {
  return *reinterpret_cast<const T*>(runtime_file.data() + offset);
}

std::span<const Elf64_Phdr> runtime_segments() {
  const auto& header = at_offset<Elf64_Ehdr>(0);
  return {&at_offset<Elf64_Phdr>(header.e_phoff), header.e_phnum};
}

// The runtime's first segment maps the start of the file, and holds the relocations.
std::span<const Elf64_Rela> runtime_relocations() {
  const auto dynamic = std::ranges::find(runtime_segments(), PT_DYNAMIC, &Elf64_Phdr::p_type);
  uint64_t offset = 0;
  uint64_t size = 0;
  for (const auto* entry = &at_offset<Elf64_Dyn>(dynamic->p_offset); entry->d_tag != DT_NULL;
       entry++) {
    if (entry->d_tag == DT_RELA) offset = entry->d_un.d_ptr;
    if (entry->d_tag == DT_RELASZ) size = entry->d_un.d_val;
  }
  return {&at_offset<Elf64_Rela>(offset), size / sizeof(Elf64_Rela)};
}

// Runs the thread to its next stop at a system call. All its signals are blocked, so only job
// control can come between. That stop is asked for again, to take effect later.
Status run_to_next_call_stop(int tid) {
  for (bool was_stopped = false;;) {
    trace(PTRACE_SYSCALL, tid);
    siginfo_t stop{};
    CR_TRY(check(sys_retry(SYS_waitid, P_PID, tid, &stop, WSTOPPED | __WALL, nullptr), "process ",
                 tid, " has ended"));
    if (stop.si_status == kSystemCallStop) {
      if (was_stopped) sys(SYS_tkill, tid, SIGSTOP);
      return {};
    }
    const int signal = stop.si_status & 0xff;
    if (signal != SIGTRAP && (stop.si_status >> 8 != 0 || signal == SIGSTOP)) {
      was_stopped = true;
    } else if (stop.si_status >> 8 == 0) {
      return failure("process ", tid, " does not allow the system calls that this takes");
    }
  }
}

// The vDSO has the instruction, for the clocks that it cannot read itself.
Result<uint64_t> find_call_instruction(int tid) {
  const String vector = read_proc_file(tid, "auxv");
  for (size_t at = 0; at + sizeof(Elf64_auxv_t) <= vector.size(); at += sizeof(Elf64_auxv_t)) {
    Elf64_auxv_t entry;
    std::memcpy(&entry, vector.data() + at, sizeof entry);
    char code[kPageSize];
    for (uint64_t page = entry.a_un.a_val;
         entry.a_type == AT_SYSINFO_EHDR && read_memory(tid, page, code, sizeof code);
         page += kPageSize) {
      if (const size_t found = Text(code, sizeof code).find(kSystemCallInstruction);
          found != Text::npos)
        return page + found;
    }
  }
  return failure("process ", tid, " has no vDSO, or its memory cannot be read");
}

// Makes system calls in a stopped thread, and puts its registers and its mask back at the end.
class RemoteCalls {
 public:
  RemoteCalls(int tid, uint64_t instruction)
      : tid_(tid), instruction_(instruction), mask_(signal_mask_of(tid)) {
    original_.read(tid);
    set_signal_mask_of(tid, kAllSignals);
  }
  RemoteCalls(const RemoteCalls&) = delete;
  RemoteCalls& operator=(const RemoteCalls&) = delete;
  ~RemoteCalls() {
    original_.write(tid_);
    set_signal_mask_of(tid_, mask_);
  }

  template <class... Args>
  Result<uint64_t> make(int number, Args... args) const {
    Registers registers = original_;
    registers.jump_to_call(instruction_, {number, {syscall_word(args)...}});
    registers.write(tid_);
    CR_TRY(run_to_next_call_stop(tid_));
    CR_TRY(run_to_next_call_stop(tid_));
    registers.read(tid_);
    if (!is_error(registers.result())) return registers.result();
    return system_failure(registers.result(), "cannot map ckpt's runtime into process ", tid_,
                          " (see ulimit -v)");
  }

 private:
  int tid_;
  uint64_t instruction_;
  SignalSet mask_;
  Registers original_;
};

// Only the writable segment has relocations.
Result<Bytes> relocate(const Elf64_Phdr& segment, uint64_t base) {
  const ByteView stored = runtime_file.subspan(segment.p_offset, segment.p_filesz);
  Bytes bytes(stored.begin(), stored.end());
  for (const Elf64_Rela& relocation : runtime_relocations()) {
    const uint64_t offset = relocation.r_offset - segment.p_vaddr;
    const uint64_t address = base + relocation.r_addend;
    if (relocation.r_info == 0) continue;
    if (relocation.r_info != kRelativeRelocation || offset > bytes.size() - sizeof address)
      return failure("this ckpt's runtime for static programs was linked wrongly; build it again");
    std::memcpy(&bytes[offset], &address, sizeof address);
  }
  return bytes;
}

Status load_segment(int tid, const RemoteCalls& calls, const Elf64_Phdr& segment, uint64_t base) {
  Bytes relocated;
  if ((segment.p_flags & PF_W) != 0) {
    CR_ASSIGN(relocated, relocate(segment, base));
  }
  const uint8_t* bytes = relocated.empty() ? &runtime_file[segment.p_offset] : relocated.data();
  const uint64_t address = base + segment.p_vaddr;
  if (!write_memory(tid, address, bytes, segment.p_filesz))
    return failure("cannot write to the memory of process ", tid);
  if ((segment.p_flags & PF_X) == 0) return {};
  const uint64_t start = round_down(address, kPageSize);
  return calls.make(SYS_mprotect, start, address + segment.p_memsz - start, PROT_READ | PROT_EXEC);
}

}  // namespace

void set_injected_runtime(ByteView file) { runtime_file = file; }

bool can_take_runtime(int pid, bool even_if_dynamic) {
  const Fd file = open_file(cat("/proc/", pid, "/exe"), O_RDONLY).value_or({});
  Elf64_Ehdr header{};
  if (sys(SYS_pread64, file.get(), &header, sizeof header, 0) != sizeof header) return false;
  const Linkage linkage = read_linkage(file.get(), header);
  return needs_injection(linkage) || (even_if_dynamic && linkage == Linkage::kGlibc);
}

Status finish_exec(int tid) { return run_to_next_call_stop(tid); }

Result<InjectedRuntime> inject_runtime(int tid) {
  if (runtime_file.empty()) return failure("the job was not resumed by the ckpt command");
  uint64_t size = 0;
  for (const Elf64_Phdr& segment : runtime_segments())
    size = std::max(size, round_up(segment.p_vaddr + segment.p_memsz, kPageSize));
  CR_ASSIGN(const uint64_t instruction, find_call_instruction(tid));
  const RemoteCalls calls(tid, instruction);
  // With MAP_STACK, a recent kernel spends no huge page on the few bytes of a stack that are used.
  CR_ASSIGN(const uint64_t base,
            calls.make(SYS_mmap, 0, size + InjectedRuntime::kWorkAreaSize, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0));
  for (const Elf64_Phdr& segment : runtime_segments()) {
    if (segment.p_type == PT_LOAD) CR_TRY(load_segment(tid, calls, segment, base));
  }
  return InjectedRuntime{base + at_offset<Elf64_Ehdr>(0).e_entry, base + size};
}

// No command has run yet, so the far end of the last stack is free.
Result<uint64_t> write_environment(int tid, const InjectedRuntime& runtime,
                                   std::span<const String> entries) {
  const uint64_t address = runtime.stack_top(InjectedRuntime::kStacks - 2);
  Vector<uint64_t> words = {0, 0};  // There are no arguments.
  const uint64_t text_address = address + (entries.size() + 3) * sizeof(uint64_t);
  String text;
  for (const String& entry : entries) {
    words.push_back(text_address + text.size());
    text += cat(entry, '\0');
  }
  words.push_back(0);
  if (write_memory(tid, address, words.data(), words.size() * sizeof(uint64_t)) &&
      write_memory(tid, text_address, text.data(), text.size()))
    return address;
  return failure("cannot write to the memory of process ", tid);
}

}  // namespace cr
