// The interface of a kind of state: the code that saves and restores one type of open file or
// kernel object. A kind is one source file and one row in kinds.cc. It handles all of the job's
// files of its type at once, so that it can pair the ends of a pipe or a socket:
//
//   struct Pipes {
//     struct Record { ...; template <class V> void fields(V& v); };  // Or a ListRecord.
//     // Whether the file is of this kind.
//     static bool claims(const LiveFile& file);
//     // Runs in the saver while the job is stopped.
//     static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files);
//     // Refuses a restart before anything is changed. Optional.
//     static Status check(const Record& record, const RestoreContext&);
//     // Runs once. Recreates each file and passes it to reopened.provide(). Optional.
//     static Status restore(const Record& record, ReopenedFiles& reopened);
//     // Runs in each process after its descriptors have their numbers. Optional.
//     static Status finish(const Record& record, const RestoreContext&, const Process&);
//     // Returning false skips finish(), so that no process need decode the record. Optional.
//     static bool needs_finish(const Record& record);
//   };
//   extern const Kind kPipeKind = make_kind<Pipes>(4, "pipe");
//
// A kind without claims() saves something that any file may have, such as locks, and is given all
// files but the standard streams that take_streams() has removed. each_file.h has a shorter form
// for files that do not depend on each other.
#pragma once

#include <algorithm>

#include "ckpt/record/field_sink.h"
#include "ckpt/state/kind/restore_context.h"
#include "ckpt/state/snapshot/capture_context.h"

namespace cr {

// One descriptor in one process of the stopped job.
struct Holder {
  size_t process = 0;  // An index into CaptureContext::processes.
  int number = 0;
};

// A Holder as it is stored in an image, for work that must be done in the holding process.
struct SavedHolder {
  int pid = 0;
  int number = 0;

  template <class V>
  void fields(V& v) {
    v(1, "pid", pid);
    v(2, "number", number);
  }
};

inline SavedHolder saved_holder(const CaptureContext& capture, Holder holder) {
  return {capture.snapshot.processes[holder.process].pid, holder.number};
}

// One open file description of the stopped job.
struct LiveFile {
  // The id of the file's OpenFile in the snapshot. That record's label starts out as `link`.
  OpenFileId id = kNoOpenFile;
  FdRef fd;       // The saver's duplicate, or -1 if the kernel would not pass it.
  int flags = 0;  // The result of F_GETFL.
  FileStatus status{};
  String link;             // The target of /proc/PID/fd/N.
  Vector<Holder> holders;  // The descriptors that refer to it, sorted by process. Never empty.

  bool readable() const { return (flags & O_PATH) == 0 && (flags & O_ACCMODE) != O_WRONLY; }
  bool writable() const { return (flags & O_ACCMODE) != O_RDONLY; }
};

// Returns a phrase for messages, such as "descriptor 7 of 'sim' (process 412)".
String describe_holder(const CaptureContext& capture, Holder holder);

// Returns the text of /proc/PID/fdinfo/N.
Result<String> read_fdinfo(const CaptureContext& capture, Holder holder);

// Looks up an id that was read from the image, and fails if it is out of range.
Result<const OpenFile*> saved_open_file(const Snapshot& snapshot, OpenFileId id);

// Collects the open file descriptions that the kinds recreate during a restart.
class ReopenedFiles {
 public:
  ReopenedFiles(const RestoreContext& restart, DescriptorStore& store)
      : restore_context(restart), store_(store), files_(restart.snapshot.open_files.size()) {}

  // saved() and provide() fail if the image has no such id. A kind need not set status flags such
  // as O_NONBLOCK; restore_open_files() sets them for all kinds.
  Result<const OpenFile*> saved(OpenFileId id) const;
  Status provide(OpenFileId id, Fd file);
  // Returns the descriptor that an earlier kind has provided for `id`, or -1.
  FdRef provided(OpenFileId id) const {
    return id - 1 < files_.size() ? files_[id - 1].get() : FdRef();
  }

  Vector<StoredFd> take() { return std::move(files_); }

  const RestoreContext& restore_context;
  const AgentLink* agent = nullptr;  // Set if the job spans nodes.

 private:
  DescriptorStore& store_;
  Vector<StoredFd> files_;
};

// A kind with its record type erased. make_kind() fills it in.
struct Kind {
  uint32_t id;  // Stored in images, so it must never change.
  Text name;
  bool (*claims)(const LiveFile&);  // Null for a kind that sees all files.
  // Called even if the job has no file of this kind. Returns no bytes if every field has its
  // default.
  Result<Bytes> (*capture)(CaptureContext&, std::span<const LiveFile>);
  Status (*check)(ByteView, const RestoreContext&);
  Status (*restore)(ByteView, ReopenedFiles&);
  // Runs in each process after its descriptors have their final numbers. The image is closed by
  // then.
  Status (*finish)(ByteView, const RestoreContext&, const Process&);
  bool (*needs_finish)(ByteView);
  // Passes the record's fields to the sink, for `ckpt inspect`.
  Status (*describe)(ByteView, FieldSink&);
};

// Returns every kind, in the order in which they are asked to claim a file, captured and restored.
std::span<const Kind* const> all_kinds();

// Decodes the record of the kind with this id. Empty if the record is absent or damaged.
template <class Record>
Record find_kind_record(const Snapshot& snapshot, uint32_t id) {
  const auto state = std::ranges::find(snapshot.kinds, id, &KindState::kind);
  return state == snapshot.kinds.end() ? Record() : decode<Record>(state->record).value_or({});
}

// The base of a kind that claims no descriptors.
struct WithoutFiles {
  static bool claims(const LiveFile& /*file*/) { return false; }
};

// A string literal as a template argument.
template <size_t N>
struct FieldName {
  constexpr FieldName(const char (&name)[N]) { std::copy_n(name, N, text); }
  char text[N] = {};
};

// A record whose only field is a list. `ckpt inspect --json` shows the list under kName.
template <class Item, FieldName kName>
struct ListRecord {
  Vector<Item> items;

  template <class V>
  void fields(V& v) {
    v(1, kName.text, items);
  }
};

// Wraps the functions of the kind K so that they take and return encoded records.
template <class K>
struct KindAdapter {
  using Record = typename K::Record;

  static Result<Bytes> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    CR_ASSIGN(const Record record, K::capture(capture, files));
    Bytes bytes = encode(record);
    return bytes == encode(Record()) ? Bytes() : bytes;
  }

  static Status check(ByteView bytes, const RestoreContext& restore_context) {
    CR_ASSIGN(const Record record, decode<Record>(bytes));
    if constexpr (requires { K::check(record, restore_context); })
      return K::check(record, restore_context);
    return {};
  }

  static Status restore(ByteView bytes, ReopenedFiles& reopened) {
    CR_ASSIGN(const Record record, decode<Record>(bytes));
    if constexpr (requires { K::restore(record, reopened); }) return K::restore(record, reopened);
    return {};
  }

  static Status finish(ByteView bytes, const RestoreContext& restore_context,
                       const Process& process) {
    if constexpr (requires(const Record& record) { K::finish(record, restore_context, process); }) {
      CR_ASSIGN(const Record record, decode<Record>(bytes));
      return K::finish(record, restore_context, process);
    }
    return {};
  }

  static bool needs_finish(ByteView bytes) {
    if constexpr (requires(const Record& record) { K::needs_finish(record); })
      return K::needs_finish(decode<Record>(bytes).value_or({}));
    return true;
  }

  static Status describe(ByteView bytes, FieldSink& sink) {
    CR_ASSIGN(Record record, decode<Record>(bytes));
    record.fields(sink);
    return {};
  }
};

template <class K>
constexpr Kind make_kind(uint32_t id, Text name) {
  using A = KindAdapter<K>;
  bool (*claims)(const LiveFile&) = nullptr;
  if constexpr (requires { K::claims; }) claims = K::claims;
  return {id,         name,      claims,          A::capture, A::check,
          A::restore, A::finish, A::needs_finish, A::describe};
}

}  // namespace cr
