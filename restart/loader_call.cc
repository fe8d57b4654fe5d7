#include "restart/loader_call.h"

#include <algorithm>
#include <cstring>

#include "ckpt/image/encoding.h"
#include "ckpt/sys/task.h"
#include "restart/namespaces.h"

extern "C" __attribute__((visibility("hidden"))) const uint8_t cr_loader_start[], cr_loader_end[];

namespace cr {
namespace {

constexpr uint64_t kLoaderStackSize = kPageSize;
constexpr uint64_t kRobustListHeadSize = 3 * sizeof(void*);
constexpr unsigned long kThreadFlags =
    CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
constexpr Text kLoaderFailure =
    "ckpt: the kernel refused to put the job's memory in place; the image is unharmed. "
    "See ulimit -v, ulimit -d and vm.max_map_count\n";

// Lays the plan's pieces out one after another in memory of a known size.
class Desk {
 public:
  explicit Desk(Range memory) : next_(memory.start) {}

  template <class T>
  std::span<T> make(size_t count) {
    const std::span<T> items(pointer_to<T>(next_), count);
    next_ += room_for<T>(count);
    return items;
  }

  template <class T>
  T* copy(const Vector<T>& items) {
    return std::copy(items.begin(), items.end(), make<T>(items.size()).data()) - items.size();
  }

  template <class T>
  static uint64_t room_for(size_t count) {
    return round_up(count * sizeof(T), alignof(std::max_align_t));
  }

 private:
  uint64_t next_;
};

LoaderRseq rseq_of(const ThreadAnchors& anchors) {
  return {anchors.rseq, anchors.rseq_size, anchors.rseq_signature};
}

prctl_mm_map bounds_of(const MemoryBounds& bounds, Desk& desk) {
  return {.start_code = bounds.code.start,
          .end_code = bounds.code.end,
          .start_data = bounds.data.start,
          .end_data = bounds.data.end,
          .start_brk = bounds.heap.start,
          .brk = bounds.heap.end,
          .start_stack = bounds.stack_start,
          .arg_start = bounds.arguments.start,
          .arg_end = bounds.arguments.end,
          .env_start = bounds.environment.start,
          .env_end = bounds.environment.end,
          .auxv = reinterpret_cast<__u64*>(desk.copy(bounds.auxiliary_vector)),
          .auxv_size = static_cast<uint32_t>(bounds.auxiliary_vector.size()),
          .exe_fd = ~0U};
}

void describe_thread(const Thread& saved, int saved_pid, LoaderThread& thread, Desk& desk) {
  const std::span<siginfo_t> pending = desk.make<siginfo_t>(saved.pending.size());
  for (size_t i = 0; i < pending.size(); i++) {
    pending[i] = restored_info(saved.pending[i], saved_pid);
  }
  thread = {.is_saved = true,
            .thread_pointer = saved.anchors.thread_pointer,
            .second_pointer = saved.anchors.second_pointer,
            .tid_address = saved.anchors.tid_address,
            .robust_list = saved.anchors.robust_list,
            .robust_list_size = saved.anchors.robust_list_size,
            .rseq = rseq_of(saved.anchors),
            .pending = pending.data(),
            .pending_count = pending.size(),
            .resume_argument = saved.resume_argument};
  saved.name.copy(thread.name, sizeof thread.name - 1);
}

bool first_thread_has_exited(const Process& process) {
  return process.threads[0].tid != process.pid;
}

uint64_t room_for_plan(const Staging& staging, const Process& process, const RunState& state) {
  constexpr uint64_t kForFieldsNotYetSet = 64;
  uint64_t room = Desk::room_for<LoaderPlan>(1) + Desk::room_for<Handover>(1) +
                  Desk::room_for<LoaderThread>(process.threads.size() + 1) +
                  Desk::room_for<LoaderMove>(staging.rescues.size()) +
                  Desk::room_for<LoaderMove>(staging.moves.size()) +
                  Desk::room_for<uint8_t>(process.bounds.auxiliary_vector.size()) +
                  Desk::room_for<uint8_t>(encode(state).size() + kForFieldsNotYetSet);
  for (const Thread& thread : process.threads)
    room += Desk::room_for<siginfo_t>(thread.pending.size());
  return room;
}

Result<Range> copy_loader(Window& window) {
  const size_t size = cr_loader_end - cr_loader_start;
  CR_ASSIGN(const Range code, window.map(size));
  std::memcpy(pointer_to(code.start), cr_loader_start, size);
  CR_TRY(check(sys(SYS_mprotect, code.start, code.size(), PROT_READ | PROT_EXEC),
               "cannot make the restart loader executable"));
  return code;
}

// Maps the word's shared page a second time, in the window.
Result<uint32_t*> share_with_loader(const FutexWord& word, Window& window) {
  const uint64_t page = round_down(address_of(&word), kPageSize);
  const uint64_t copy = window.take(kPageSize).start;
  CR_TRY(check(sys(SYS_mremap, page, 0, kPageSize, MREMAP_MAYMOVE | MREMAP_FIXED, copy),
               "cannot get memory for the restart"));
  return pointer_to<uint32_t>(copy + (address_of(&word) - page));
}

}  // namespace

Result<LoaderCall> LoaderCall::prepare(Staging& staging, const Process& process, RunState state,
                                       const Crew* crew) {
  LoaderCall loader(process, crew);
  const size_t exited = first_thread_has_exited(process) ? 1 : 0;
  const size_t thread_count = process.threads.size() + exited;
  CR_ASSIGN(const Range code, copy_loader(staging.window));
  CR_ASSIGN(const Range stacks, staging.window.map(thread_count * kLoaderStackSize));
  CR_ASSIGN(const Range memory, staging.window.map(room_for_plan(staging, process, state)));
  loader.code_ = code.start;
  loader.stacks_ = stacks.start;

  Desk desk(memory);
  LoaderPlan& plan = *(loader.plan_ = desk.make<LoaderPlan>(1).data());
  if (crew != nullptr) {
    CR_ASSIGN(plan.processes_loading, share_with_loader(crew->processes_loading(), staging.window));
  }
  state.loader = {code.start, staging.window.used().end};
  const Bytes record = encode(state);
  Handover& handover = desk.make<Handover>(1)[0];
  handover = {address_of(desk.copy(record)), record.size()};

  plan.window_start = staging.window.used().start;
  plan.window_end = staging.window.used().end;
  plan.host_rseq = rseq_of(capture_anchors());
  plan.rescues = {desk.copy(staging.rescues), staging.rescues.size()};
  plan.moves = {desk.copy(staging.moves), staging.moves.size()};
  plan.bounds = bounds_of(process.bounds, desk);
  plan.drop_capabilities = has_borrowed_capabilities();
  plan.resume_entry = process.resume_entry;
  plan.handover = address_of(&handover);
  plan.threads_to_enter = static_cast<uint32_t>(thread_count - 1);
  plan.memory_is_missing = 1;
  plan.first_thread_lingers = static_cast<uint32_t>(exited);
  plan.failure_size = static_cast<uint32_t>(kLoaderFailure.copy(plan.failure, sizeof plan.failure));

  loader.threads_ = desk.make<LoaderThread>(thread_count);
  loader.threads_[0].robust_list_size = kRobustListHeadSize;
  process.name.copy(loader.threads_[0].name, sizeof loader.threads_[0].name - 1);
  for (size_t i = 0; i < process.threads.size(); i++) {
    describe_thread(process.threads[i], process.pid, loader.threads_[i + exited], desk);
  }
  for (LoaderThread& thread : loader.threads_) thread.plan = &plan;
  loader.threads_[0].is_first = true;
  return loader;
}

uint64_t LoaderCall::stack_top(size_t index) const {
  return stacks_ + (index + 1) * kLoaderStackSize;
}

Status LoaderCall::start_threads(const Inheritance& inherited) {
  const auto entry = pointer_to<int(void*)>(code_);
  size_t index = threads_.size() - process_->threads.size();
  for (const Thread& thread : process_->threads) {
    long id = own_pid();
    if (index != 0) {
      adopt_memory_policy(thread, inherited);
      id = crew_ != nullptr
               ? start_thread_with_id(thread.tid, kThreadFlags, stack_top(index), entry,
                                      &threads_[index], crew_->id_lock())
               : cr_clone(kThreadFlags, stack_top(index), entry, &threads_[index], nullptr);
    }
    CR_TRY(check(id, "cannot start thread ", quote(thread.name), " again (see ulimit -u)"));
    new_ids_.push_back(static_cast<int>(id));
    index++;
  }
  adopt_memory_policy(process_->threads[0], inherited);
  // Only now, or the others would inherit the first thread's.
  for (size_t i = 0; i < new_ids_.size(); i++) {
    restore_scheduling(process_->threads[i], new_ids_[i], inherited);
  }
  return {};
}

int LoaderCall::new_id(int saved_id) const {
  if (saved_id == process_->pid) return own_pid();
  for (size_t i = 0; i < new_ids_.size(); i++) {
    if (process_->threads[i].tid == saved_id) return new_ids_[i];
  }
  return 0;
}

void LoaderCall::set_program(Fd program) { plan_->bounds.exe_fd = program.release(); }

void LoaderCall::enter() const {
  plan_->log = log_descriptor();
  // The host's alternate stack is about to go; each thread's own comes back with its frame.
  const stack_t none{.ss_flags = SS_DISABLE};
  sys(SYS_sigaltstack, &none, nullptr);
  cr_call_on_stack(stack_top(0), pointer_to<void(void*)>(code_), threads_.data());
  __builtin_unreachable();
}

}  // namespace cr
