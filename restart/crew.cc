#include "restart/crew.h"

#include <algorithm>
#include <new>

#include "ckpt/sys/proc_stat.h"

namespace cr {
namespace {

constexpr int64_t kRollCallInterval = 200 * kMillisecond;

}  // namespace

// In memory that all share. The numbers of the open files follow it.
struct Crew::Board {
  FutexWord processes_loading;
  FutexWord missing[static_cast<size_t>(Stage::kCount)];
  FutexWord steps_done;
  Mutex id_lock;
  std::atomic<bool> failing;
  std::atomic<int> exit_status;  // Set once the message is whole.
  char message[2048];

  FutexWord& missing_from(Stage stage) { return missing[static_cast<size_t>(stage)]; }
};

Result<Crew> Crew::assemble(const Snapshot& snapshot) {
  CR_ASSIGN(Pages shared,
            Pages::map(sizeof(Board) + snapshot.open_files.size() * sizeof(int), MAP_SHARED));
  Board& board = *new (shared.data()) Board{};
  const auto all = static_cast<uint32_t>(snapshot.processes.size());
  const auto living =
      static_cast<uint32_t>(std::count_if(snapshot.processes.begin(), snapshot.processes.end(),
                                          [](const Process& p) { return !p.zombie; }));
  for (Stage stage : {Stage::kBorn, Stage::kJoined, Stage::kGrouped})
    board.missing_from(stage) = all;
  for (Stage stage : {Stage::kStaged, Stage::kDetached, Stage::kReady})
    board.missing_from(stage) = living;
  board.missing_from(Stage::kOpened) = 1;
  board.processes_loading = living + 1;
  return Crew(snapshot, std::move(shared));
}

Crew::Board& Crew::board() const { return *reinterpret_cast<Board*>(shared_.data()); }

void Crew::arrive(Stage stage) {
  FutexWord& missing = board().missing_from(stage);
  if (--missing == 0) futex_wake_all(missing);
}

void Crew::await(Stage stage) const {
  const FutexWord& missing = board().missing_from(stage);
  // After a failure the keeper exits, and as the namespace's init it takes everyone along.
  for (uint32_t count = 0; (count = missing) != 0;) futex_wait(missing, count);
}

Status Crew::check_all_alive() const {
  for (const Process& process : snapshot_->processes) {
    const Result<ProcessStat> stat = read_stat(process.pid);
    const bool born = board().missing_from(Stage::kBorn) == 0;
    if (process.zombie || (stat.ok() ? !stat->has_ended() : !born)) continue;
    return failure("process ", process.pid, " (", quote(process.name),
                   ") was killed while it was being restored; the host may be out of memory");
  }
  return {};
}

Status Crew::oversee(Stage stage) const { return oversee(board().missing_from(stage), 0); }

Status Crew::await_loaders() const { return oversee(processes_loading(), 1); }

void Crew::release_loaders() const {
  processes_loading() = 0;
  futex_wake_all(processes_loading());
}

void Crew::await_step(uint32_t step) const {
  const FutexWord& done = board().steps_done;
  for (uint32_t count = 0; (count = done) < step;) futex_wait(done, count);
}

void Crew::finish_step() {
  board().steps_done++;
  futex_wake_all(board().steps_done);
}

Status Crew::oversee(const FutexWord& count_down, uint32_t until) const {
  int64_t next_roll_call = monotonic_now() + kRollCallInterval;
  for (uint32_t count = 0; (count = count_down) != until;) {
    Status alive;
    if (monotonic_now() >= next_roll_call) {
      alive = check_all_alive();
      next_roll_call = monotonic_now() + kRollCallInterval;
    }
    if (const int status = board().exit_status; status != 0) {
      return Error{.message = board().message, .exit_status = status};
    }
    CR_TRY(alive);
    futex_wait(count_down, count, kRollCallInterval);
  }
  return {};
}

void Crew::fail(const Error& error) {
  if (!board().failing.exchange(true)) {
    error.message.copy(board().message, sizeof board().message - 1);
    board().exit_status = error.exit_status;
    for (const FutexWord& missing : board().missing) futex_wake_all(missing);
  }
  exit_process(error.exit_status);
}

std::span<int> Crew::open_files() const {
  return {reinterpret_cast<int*>(shared_.data() + sizeof(Board)), snapshot_->open_files.size()};
}

Mutex& Crew::id_lock() const { return board().id_lock; }
FutexWord& Crew::processes_loading() const { return board().processes_loading; }

}  // namespace cr
