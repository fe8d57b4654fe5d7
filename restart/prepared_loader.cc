#include "restart/prepared_loader.h"

#include <algorithm>
#include <cstring>

#include "ckpt/record/encoding.h"
#include "ckpt/sys/task.h"
#include "restart/ids/namespaces.h"

extern "C" __attribute__((visibility("hidden"))) const uint8_t cr_loader_start[], cr_loader_end[];

namespace cr {
namespace {

constexpr uint64_t kLoaderStackSize = kPageSize;
constexpr uint64_t kRobustListHeadSize = 3 * sizeof(void*);
constexpr Text kLoaderFailure =
    "ckpt: the kernel refused to put the job's memory in place; the image is unharmed. "
    "See ulimit -v, ulimit -d and vm.max_map_count\n";

// A bump allocator for the parts of the loader's plan, in memory that is known to be large enough.
class PlanAllocator {
 public:
  explicit PlanAllocator(Range memory) : next_(memory.start) {}

  template <class T>
  std::span<T> make(size_t count) {
    const std::span<T> items(pointer_to<T>(next_), count);
    next_ += size_for<T>(count);
    return items;
  }

  template <class T>
  T* copy(const Vector<T>& items) {
    return std::copy(items.begin(), items.end(), make<T>(items.size()).data()) - items.size();
  }

  template <class T>
  static uint64_t size_for(size_t count) {
    return round_up(count * sizeof(T), alignof(std::max_align_t));
  }

 private:
  uint64_t next_;
};

LoaderRseq rseq_of(const ThreadRegistrations& registrations) {
  return {registrations.rseq, registrations.rseq_size, registrations.rseq_signature};
}

prctl_mm_map bounds_of(const MemoryBounds& bounds, PlanAllocator& allocator) {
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
          .auxv = reinterpret_cast<__u64*>(allocator.copy(bounds.auxiliary_vector)),
          .auxv_size = static_cast<uint32_t>(bounds.auxiliary_vector.size()),
          .exe_fd = ~0U};
}

void describe_thread(const Thread& saved, int saved_pid, LoaderThread& thread,
                     PlanAllocator& allocator) {
  const std::span<siginfo_t> pending = allocator.make<siginfo_t>(saved.pending.size());
  for (size_t i = 0; i < pending.size(); i++) {
    pending[i] = restored_info(saved.pending[i], saved_pid);
  }
  thread = {.is_saved = true,
            .thread_pointer = saved.registrations.thread_pointer,
            .second_pointer = saved.registrations.second_pointer,
            .tid_address = saved.registrations.tid_address,
            .robust_list = saved.registrations.robust_list,
            .robust_list_size = saved.registrations.robust_list_size,
            .rseq = rseq_of(saved.registrations),
            .pending = pending.data(),
            .pending_count = pending.size(),
            .resume_argument = saved.resume_argument};
  saved.name.copy(thread.name, sizeof thread.name - 1);
}

bool first_thread_has_exited(const Process& process) {
  return process.threads[0].tid != process.pid;
}

uint64_t size_of_plan(const Staging& staging, const Process& process, const RunState& state) {
  constexpr uint64_t kForFieldsNotYetSet = 64;
  uint64_t room = PlanAllocator::size_for<LoaderPlan>(1) + PlanAllocator::size_for<Handover>(1) +
                  PlanAllocator::size_for<LoaderThread>(process.threads.size() + 1) +
                  PlanAllocator::size_for<LoaderMove>(staging.early_moves.size()) +
                  PlanAllocator::size_for<LoaderMove>(staging.moves.size()) +
                  PlanAllocator::size_for<uint8_t>(process.bounds.auxiliary_vector.size()) +
                  PlanAllocator::size_for<uint8_t>(encode(state).size() + kForFieldsNotYetSet);
  for (const Thread& thread : process.threads)
    room += PlanAllocator::size_for<siginfo_t>(thread.pending.size());
  return room;
}

Result<Range> copy_loader(StagingArea& area) {
  const size_t size = cr_loader_end - cr_loader_start;
  CR_ASSIGN(const Range code, area.map(size));
  std::memcpy(pointer_to(code.start), cr_loader_start, size);
  CR_TRY(check(sys(SYS_mprotect, code.start, code.size(), PROT_READ | PROT_EXEC),
               "cannot make the restart loader executable"));
  return code;
}

// Maps the shared page that holds `word` a second time, in the staging area, where the loader will
// not unmap it. Returns the word's address there.
Result<uint32_t*> share_with_loader(const FutexWord& word, StagingArea& area) {
  const uint64_t page = round_down(address_of(&word), kPageSize);
  const uint64_t copy = area.take(kPageSize).start;
  CR_TRY(check(sys(SYS_mremap, page, 0, kPageSize, MREMAP_MAYMOVE | MREMAP_FIXED, copy),
               "cannot get memory for the restart"));
  return pointer_to<uint32_t>(copy + (address_of(&word) - page));
}

}  // namespace

Result<PreparedLoader> PreparedLoader::prepare(Staging& staging, const Process& process,
                                               RunState state, const RestoreBarrier* barrier) {
  PreparedLoader loader(process);
  const size_t exited = first_thread_has_exited(process) ? 1 : 0;
  const size_t thread_count = process.threads.size() + exited;
  CR_ASSIGN(const Range code, copy_loader(staging.area));
  CR_ASSIGN(const Range stacks, staging.area.map(thread_count * kLoaderStackSize));
  CR_ASSIGN(const Range memory, staging.area.map(size_of_plan(staging, process, state)));
  loader.code_ = code.start;
  loader.stacks_ = stacks.start;

  PlanAllocator allocator(memory);
  LoaderPlan& plan = *(loader.plan_ = allocator.make<LoaderPlan>(1).data());
  if (barrier != nullptr) {
    CR_ASSIGN(plan.processes_loading,
              share_with_loader(barrier->processes_loading(), staging.area));
  }
  state.loader = {code.start, staging.area.used().end};
  const Bytes record = encode(state);
  Handover& handover = allocator.make<Handover>(1)[0];
  handover = {address_of(allocator.copy(record)), record.size()};

  plan.keeper = state.keeper;
  plan.area_start = staging.area.used().start;
  plan.area_end = staging.area.used().end;
  plan.restorer_rseq = rseq_of(capture_thread_registrations());
  plan.early_moves = {allocator.copy(staging.early_moves), staging.early_moves.size()};
  plan.moves = {allocator.copy(staging.moves), staging.moves.size()};
  plan.bounds = bounds_of(process.bounds, allocator);
  plan.drop_capabilities = has_temporary_capabilities();
  plan.resume_entry = process.resume_entry;
  plan.handover = address_of(&handover);
  plan.threads_to_enter = static_cast<uint32_t>(thread_count - 1);
  plan.memory_is_missing = 1;
  plan.first_thread_must_exit = static_cast<uint32_t>(exited);
  plan.failure_size = static_cast<uint32_t>(kLoaderFailure.copy(plan.failure, sizeof plan.failure));

  loader.threads_ = allocator.make<LoaderThread>(thread_count);
  loader.threads_[0].robust_list_size = kRobustListHeadSize;
  process.name.copy(loader.threads_[0].name, sizeof loader.threads_[0].name - 1);
  for (size_t i = 0; i < process.threads.size(); i++) {
    describe_thread(process.threads[i], process.pid, loader.threads_[i + exited], allocator);
  }
  for (LoaderThread& thread : loader.threads_) thread.plan = &plan;
  loader.threads_[0].is_first = true;
  return loader;
}

uint64_t PreparedLoader::stack_top(size_t index) const {
  return stacks_ + (index + 1) * kLoaderStackSize;
}

Status PreparedLoader::start_threads(const Inheritance& inherited, const ParkedThreads* parked) {
  const auto entry = pointer_to<int(void*)>(code_);
  size_t index = threads_.size() - process_->threads.size();
  for (const Thread& thread : process_->threads) {
    long id = own_pid();
    const ThreadStart start{kThreadFlags, stack_top(index), entry, &threads_[index], nullptr};
    // A thread can set only its own NUMA policy and personality, and a new thread inherits its
    // creator's.
    const auto set_own_attributes = [&] {
      restore_per_thread_attributes(process_->attributes);
      restore_thread_memory_policy(thread, inherited);
    };
    if (index != 0 && parked != nullptr) {
      parked->release(thread.tid, set_own_attributes, start);
      id = thread.tid;
    } else if (index != 0) {
      set_own_attributes();
      id = cr_clone(start.flags, start.stack_top, start.entry, start.argument, nullptr);
    }
    CR_TRY(check(id, "cannot start thread ", quote(thread.name), " again (see ulimit -u)"));
    new_ids_.push_back(static_cast<int>(id));
    index++;
  }
  restore_thread_memory_policy(process_->threads[0], inherited);
  // Scheduling is restored last, or new threads would inherit the first thread's settings.
  for (size_t i = 0; i < new_ids_.size(); i++) {
    restore_scheduling(process_->threads[i], new_ids_[i], inherited);
  }
  return {};
}

int PreparedLoader::new_id(int saved_id) const {
  if (saved_id == process_->pid) return own_pid();
  for (size_t i = 0; i < new_ids_.size(); i++) {
    if (process_->threads[i].tid == saved_id) return new_ids_[i];
  }
  return 0;
}

void PreparedLoader::set_program(Fd program) { plan_->bounds.exe_fd = program.release(); }

void PreparedLoader::enter() const {
  plan_->log = log_descriptor();
  // The restorer's alternate signal stack is about to be unmapped. Each thread gets the job's own
  // back from its saved signal frame.
  const stack_t none{.ss_flags = SS_DISABLE};
  sys(SYS_sigaltstack, &none, nullptr);
  cr_call_on_stack(stack_top(0), pointer_to<void(void*)>(code_), threads_.data());
  __builtin_unreachable();
}

}  // namespace cr
