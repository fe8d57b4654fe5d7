#include "ckpt/state/descriptors.h"

#include <linux/kcmp.h>
#include <sys/resource.h>

#include <algorithm>

#include "ckpt/base/sort_unique.h"
#include "ckpt/protocol/agent_link.h"
#include "ckpt/state/descriptions.h"
#include "ckpt/state/files/capture/journal_capture.h"
#include "ckpt/state/files/streams.h"
#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/kind/unsupported.h"
#include "ckpt/state/mpi/mpi_checks.h"
#include "ckpt/state/renumber.h"
#include "ckpt/state/sockets/in_flight.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/log.h"

namespace cr {

extern const Kind kEventfdKind, kPosixQueueKind, kTerminalKind;
extern const Kind kUnixSocketKind, kTcpSocketKind, kUdpSocketKind;

namespace {

// Capturing these kinds empties and refills a queue, or briefly changes a setting, so it runs under
// guard_queues().
constexpr const Kind* kKindsWithQueues[] = {&kEventfdKind,    &kPosixQueueKind, &kTerminalKind,
                                            &kUnixSocketKind, &kTcpSocketKind,  &kUdpSocketKind};

const Kind* find_kind(uint32_t id) {
  for (const Kind* kind : all_kinds()) {
    if (kind->id == id) return kind;
  }
  return nullptr;
}

Error unknown_kind(uint32_t id) {
  return failure("the image holds a kind of open file (", id,
                 ") that this ckpt does not know; resume it with the version that wrote it");
}

Result<const Kind*> find_claiming_kind(const CaptureContext& capture, const LiveFile& file) {
  for (const Kind* kind : all_kinds()) {
    if (kind->claims != nullptr && kind->claims(file)) return kind;
  }
  return refuse_descriptor(capture, file);
}

// Adds the file to the snapshot, gives it its id, and points its descriptors at that id.
void register_open_file(CaptureContext& capture, LiveFile& file, const Kind& kind, int stream) {
  capture.snapshot.open_files.push_back({kind.id, file.flags, file.link});
  file.id = static_cast<OpenFileId>(capture.snapshot.open_files.size());
  for (const Holder holder : file.holders) {
    Vector<Descriptor>& table = capture.snapshot.processes[holder.process].descriptors;
    const auto slot = std::ranges::lower_bound(table, holder.number, {}, &Descriptor::number);
    slot->open_file = file.id;
    slot->stream = stream;
  }
}

void list_descriptors(CaptureContext& capture) {
  for (size_t index = 0; index < capture.processes.size(); index++) {
    Vector<Descriptor>& table = capture.snapshot.processes[index].descriptors;
    table.clear();
    for (const LiveDescriptor& live : capture.processes[index].descriptors) {
      table.push_back({.number = live.number, .close_on_exec = live.close_on_exec});
    }
  }
}

Status capture_kind(CaptureContext& capture, const Kind& kind, std::span<const LiveFile> files) {
  Bytes record;
  const auto work = [&]() -> Status {
    CR_ASSIGN(record, kind.capture(capture, files));
    return {};
  };
  const bool changes_files = std::ranges::count(kKindsWithQueues, &kind) != 0;
  CR_TRY(changes_files ? guard_queues(capture, files, work) : work());
  if (!record.empty()) capture.snapshot.kinds.push_back({kind.id, std::move(record)});
  return {};
}

// Without kcmp(), find_descriptions() briefly overwrites the F_SETSIG value of each open file
// description. If the job has set such a value, the search is guarded so that a killed saver cannot
// lose it.
Result<Vector<LiveFile>> find_descriptions_guarded(CaptureContext& capture) {
  const bool has_kcmp =
      !forced("no-kcmp") && sys(SYS_kcmp, own_pid(), own_pid(), KCMP_VM, 0, 0) == 0;
  const auto has_signal_set = [](const LiveProcess& process) {
    return std::ranges::any_of(process.descriptors, [](const LiveDescriptor& live) {
      return sys(SYS_fcntl, live.duplicate, F_GETSIG) > 0;
    });
  };
  if (has_kcmp || std::ranges::none_of(capture.processes, has_signal_set))
    return find_descriptions(capture);
  Vector<LiveFile> files;
  CR_TRY(capture.job->run_guarded([&]() -> Status {
    CR_ASSIGN(files, find_descriptions(capture));
    return {};
  }));
  return files;
}

// Visits the snapshot's kind records in the order of all_kinds(), whatever their order in the
// image.
Status for_each_record(const Snapshot& snapshot, FunctionRef<Status(const Kind&, ByteView)> visit) {
  for (const Kind* kind : all_kinds()) {
    const auto state = std::ranges::find(snapshot.kinds, kind->id, &KindState::kind);
    if (state != snapshot.kinds.end()) CR_TRY(visit(*kind, state->record));
  }
  return {};
}

Status check_numbers(const Snapshot& snapshot, const Process& process) {
  int highest = -1;
  for (const Descriptor& descriptor : process.descriptors) {
    if (descriptor.number <= highest) return failure("the image is damaged: descriptors repeat");
    CR_TRY(saved_open_file(snapshot, descriptor.open_file));
    highest = descriptor.number;
  }
  rlimit limit{};
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  if (highest < 0 || static_cast<uint64_t>(highest) < limit.rlim_max) return {};
  return wrong_host(quote(process.name), " uses descriptor ", highest, ", but the limit here is ",
                    limit.rlim_max, "; raise ulimit -Hn");
}

Status restore_status_flags(int fd, const OpenFile& saved) {
  // Some file systems reject these flags, and the job works the same without them.
  constexpr int kAdvice = O_DIRECT | O_NOATIME;
  // O_ASYNC is left to signal_owners.cc.
  constexpr int kSettable = O_APPEND | O_NONBLOCK | kAdvice;
  const long now = sys(SYS_fcntl, fd, F_GETFL);
  if ((now & O_PATH) != 0 || ((now ^ saved.flags) & kSettable) == 0) return {};
  if (sys(SYS_fcntl, fd, F_SETFL, saved.flags & kSettable) == 0) return {};
  return check(sys(SYS_fcntl, fd, F_SETFL, saved.flags & kSettable & ~kAdvice),
               "cannot set the flags of ", quote(saved.label));
}

// Refuses a checkpoint that could not be restarted for lack of descriptors. This assumes that the
// restart has the hard limit that the job inherited. A restorer holds all files of its process at
// once, in addition to its own descriptors.
Status check_restart_has_room(const Snapshot& snapshot) {
  const Vector<Limit>& limits = snapshot.context.inherited.limits;
  const auto limit = std::ranges::find(limits, RLIMIT_NOFILE, &Limit::resource);
  for (const Process& process : snapshot.processes) {
    const size_t count = open_files_of(process).size();
    if (limit == limits.end() || count + kDescriptorsOfRestart <= limit->hard) continue;
    return failure(quote(process.name), " has ", count, " files open, and a restart needs ",
                   kDescriptorsOfRestart, " more than that, but ulimit -Hn is ", limit->hard,
                   "; start the job under a higher limit, or save it when it has fewer files open");
  }
  return {};
}

int lowest_unused_number(const Process& process) {
  int number = 0;
  for (const Descriptor& descriptor : process.descriptors) {
    if (descriptor.number == number) number++;
  }
  return number;
}

}  // namespace

Status capture_descriptors(CaptureContext& capture) {
  DescriptorsInFlight in_flight(capture);
  capture.in_flight = &in_flight;
  const AtScopeExit forget([&] { capture.in_flight = nullptr; });
  CR_TRY(in_flight.collect());
  list_descriptors(capture);
  CR_ASSIGN(Vector<LiveFile> files, find_descriptions_guarded(capture));
  subtract_journal_links(capture, files);
  Vector<LiveFile> streams;
  for (LiveStream& stream : take_streams(capture, files)) {
    register_open_file(capture, stream.file, kStreamKind, stream.number);
    streams.push_back(std::move(stream.file));
  }
  for (LiveFile& file : files) {
    CR_ASSIGN(const Kind* kind, find_claiming_kind(capture, file));
    CR_TRY(in_flight.check(file));
    register_open_file(capture, file, *kind, -1);
  }
  // Check for MPI before the kinds run, because its refusals explain more than a kind's refusal of
  // an MPI job's sockets would.
  CR_TRY(check_mpi_job(capture));
  note_ranks(capture);
  for (const Kind* kind : all_kinds()) {
    Vector<LiveFile> claimed;
    for (const LiveFile& file : files) {
      if (capture.snapshot.open_files[file.id - 1].kind == kind->id) claimed.push_back(file);
    }
    const Vector<LiveFile>& others = kind->claims == nullptr ? files : claimed;
    CR_TRY(capture_kind(capture, *kind, kind == &kStreamKind ? streams : others));
  }
  return check_restart_has_room(capture.snapshot);
}

Status check_descriptors(RestoreContext& restore_context) {
  const Snapshot& snapshot = restore_context.snapshot;
  for (const KindState& state : snapshot.kinds) {
    if (find_kind(state.kind) == nullptr) return unknown_kind(state.kind);
  }
  for (const Process& process : snapshot.processes) CR_TRY(check_numbers(snapshot, process));
  return for_each_record(snapshot, [&](const Kind& kind, ByteView record) {
    if (snapshot.processes.size() > 1 && !kind.needs_finish(record))
      restore_context.kinds_without_finish.push_back(kind.id);
    return kind.check(record, restore_context);
  });
}

Result<Vector<StoredFd>> restore_open_files(const RestoreContext& restore_context,
                                            DescriptorStore& store) {
  ReopenedFiles reopened(restore_context, store);
  std::optional<AgentLink> agent;
  if (restore_context.context.spans_nodes()) {
    CR_ASSIGN(agent, AgentLink::connect(restore_context.context.supervisor));
    reopened.agent = &*agent;
  }
  CR_TRY(for_each_record(restore_context.snapshot, [&](const Kind& kind, ByteView record) {
    return kind.restore(record, reopened);
  }));
  Vector<StoredFd> files = reopened.take();
  for (size_t index = 0; index < files.size(); index++) {
    const OpenFile& saved = restore_context.snapshot.open_files[index];
    if (!files[index].valid()) {
      return failure("the image is damaged: it does not say how to open ", quote(saved.label));
    }
    if (saved.kind != kStreamKind.id) CR_TRY(restore_status_flags(files[index].get(), saved));
  }
  CR_TRY(follow_new_redirections(restore_context, files));
  CR_TRY(store.status());
  return files;
}

Status install_descriptors(const RestoreContext& restore_context, const Process& process,
                           OpenFileNumbers open_files) {
  Vector<Renumbering> moves;
  for (const Descriptor& descriptor : process.descriptors) {
    moves.push_back(
        {open_files(descriptor.open_file), descriptor.number, descriptor.close_on_exec});
  }
  const int log = log_descriptor();
  const int new_log = sys(SYS_fcntl, log, F_GETFD) < 0 ? -1 : lowest_unused_number(process);
  if (new_log >= 0) moves.push_back({log, new_log, true});
  // During the renumbering, the log's number may belong to one of the job's files.
  set_log_descriptor(-1);
  CR_TRY(renumber_descriptors(std::move(moves)));
  set_log_descriptor(new_log);
  return for_each_record(restore_context.snapshot, [&](const Kind& kind, ByteView record) {
    const bool is_needed = std::ranges::count(restore_context.kinds_without_finish, kind.id) == 0;
    return is_needed ? kind.finish(record, restore_context, process) : Status();
  });
}

Vector<OpenFileId> open_files_of(const Process& process) {
  Vector<OpenFileId> ids;
  for (const Descriptor& descriptor : process.descriptors) ids.push_back(descriptor.open_file);
  for (const Mapping& mapping : process.mappings) {
    if (mapping.open_file != kNoOpenFile) ids.push_back(mapping.open_file);
  }
  sort_and_deduplicate(ids);
  return ids;
}

Text kind_name(uint32_t kind) {
  const Kind* found = find_kind(kind);
  return found != nullptr ? found->name : "unknown";
}

Status describe_kind(const KindState& state, FieldSink& sink) {
  const Kind* kind = find_kind(state.kind);
  if (kind == nullptr) return unknown_kind(state.kind);
  return kind->describe(state.record, sink);
}

}  // namespace cr
