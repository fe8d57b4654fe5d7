// A kind of open file is one source file and one row in kinds.cc. It handles all of the job's files
// of that kind at once, so that it can pair the ends of a pipe or a socket:
//
//   struct Eventfd {
//     struct Record { ...; template <class V> void fields(V& v); };
//     static bool claims(const LiveFile& file);
//     static Result<Record> capture(Capture& capture, std::span<const LiveFile> files);
//     static Status restore(const Record& record, Reopening& reopening);
//     // Optional:
//     static Status check(const Record& record, const Restoration& restoration);
//     static Status finish(const Record& record, const Restoration& restoration, const Process&);
//   };
//   extern const Kind kEventfdKind = make_kind<Eventfd>(20, "eventfd");
//
// A kind without claims() saves something that any file may have, such as locks. It sees them all.
#pragma once

#include "ckpt/image/describe.h"
#include "ckpt/state/capture.h"
#include "ckpt/state/restoration.h"

namespace cr {

struct Holder {
  size_t process = 0;  // An index into Capture::processes.
  int number = 0;
};

// One open file description of the stopped job.
struct LiveFile {
  OpenFileId id = kNoOpenFile;  // Its label in the snapshot starts as `link`.
  int fd = -1;                  // The saver's duplicate, if the kernel passed one.
  int flags = 0;
  FileStatus status{};
  String link;             // Where /proc/PID/fd/N leads.
  Vector<Holder> holders;  // Never empty, and in order of process.

  bool readable() const { return (flags & O_PATH) == 0 && (flags & O_ACCMODE) != O_WRONLY; }
  bool writable() const { return (flags & O_ACCMODE) != O_RDONLY; }
};

// "descriptor 7 of 'sim' (process 412)", for messages.
String name_holder(const Capture& capture, Holder holder);

// The text of /proc/PID/fdinfo/N.
Result<String> read_fdinfo(const Capture& capture, Holder holder);

// Refuses an id that the image does not have.
Result<const OpenFile*> saved_open_file(const Snapshot& snapshot, OpenFileId id);

// Collects the descriptions that the kinds make again.
class Reopening {
 public:
  explicit Reopening(const Restoration& restart)
      : restoration(restart), files_(restart.snapshot.open_files.size()) {}

  // These refuse an id that the image does not have. Status flags such as O_NONBLOCK are set later,
  // for all kinds alike.
  Result<const OpenFile*> saved(OpenFileId id) const;
  Status provide(OpenFileId id, Fd file);
  // The descriptor that an earlier kind has provided, or -1.
  int provided(OpenFileId id) const { return id - 1 < files_.size() ? files_[id - 1].get() : -1; }

  Vector<Fd> take() { return std::move(files_); }

  const Restoration& restoration;

 private:
  Vector<Fd> files_;
};

struct Kind {
  uint32_t id;  // Part of the format.
  Text name;
  bool (*claims)(const LiveFile&);  // May be null.
  // Called even if the job has no file of the kind. A record with no field set is left out.
  Result<Bytes> (*capture)(Capture&, std::span<const LiveFile>);
  Status (*check)(ByteView, const Restoration&);
  Status (*restore)(ByteView, Reopening&);
  // Runs in each process once its descriptors have their numbers. The image is closed by then.
  Status (*finish)(ByteView, const Restoration&, const Process&);
  Status (*describe)(ByteView, FieldSink&);
};

// The table, in the order in which kinds are asked to claim a file and are restored.
std::span<const Kind* const> all_kinds();

template <class K>
struct KindAdapter {
  using Record = typename K::Record;

  static Result<Bytes> capture(Capture& capture, std::span<const LiveFile> files) {
    CR_ASSIGN(const Record record, K::capture(capture, files));
    Bytes bytes = encode(record);
    return bytes == encode(Record()) ? Bytes() : bytes;
  }

  static Status check(ByteView bytes, const Restoration& restoration) {
    CR_ASSIGN(const Record record, decode<Record>(bytes));
    if constexpr (requires { K::check(record, restoration); }) return K::check(record, restoration);
    return {};
  }

  static Status restore(ByteView bytes, Reopening& reopening) {
    CR_ASSIGN(const Record record, decode<Record>(bytes));
    return K::restore(record, reopening);
  }

  static Status finish(ByteView bytes, const Restoration& restoration, const Process& process) {
    if constexpr (requires(const Record& record) { K::finish(record, restoration, process); }) {
      CR_ASSIGN(const Record record, decode<Record>(bytes));
      return K::finish(record, restoration, process);
    }
    return {};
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
  return {id, name, claims, A::capture, A::check, A::restore, A::finish, A::describe};
}

}  // namespace cr
