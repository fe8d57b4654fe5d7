#include "ckpt/state/files/streams.h"

#include <poll.h>
#include <sys/ioctl.h>

#include "ckpt/job/unused_pipes.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/state/kind/inherited.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr int kInput = 0;
constexpr int kOutput = 1;
constexpr int kErrors = 2;
using StreamSet = unsigned;  // Bit N stands for descriptor N.

bool is_stream(const InheritedFile& stream, const LiveFile& file) {
  if (file.fd < 0 || (file.flags & O_PATH) != 0 || !same_inode(stream, file.status)) return false;
  const int access = file.flags & O_ACCMODE;
  if (stream.mark != 0) return sys(SYS_fcntl, file.fd, F_GETSIG) == stream.mark;
  return access == stream.access_mode || stream.access_mode == O_RDWR;
}

// Whether the job has opened its output file a second time, for example through /dev/stdout.
bool reopens_output(const InheritedFile& stream, const LiveFile& file) {
  return stream.number != kInput && same_inode(stream, file.status) &&
         S_ISREG(file.status.st_mode) && (file.flags & O_ACCMODE) == O_WRONLY;
}

bool can_resume_reading(const LiveFile& file) {
  if (S_ISREG(file.status.st_mode)) return true;
  pollfd events{.fd = file.fd, .events = POLLIN};
  return S_ISFIFO(file.status.st_mode) && sys_retry(SYS_poll, &events, 1, 0) == 1 &&
         (events.revents & POLLHUP) != 0;
}

// A pipe that has hung up is saved as finished, but the trigger may have killed the process that
// was writing to the pipe.
void warn_of_cut_input(CaptureContext& capture, const LiveFile& file) {
  const JobContext& context = capture.snapshot.context;
  const bool is_input =
      std::ranges::any_of(context.inherited.files, [&](const InheritedFile& stream) {
        return stream.number == kInput && is_stream(stream, file);
      });
  if (!is_input || !S_ISFIFO(file.status.st_mode) || !can_resume_reading(file) ||
      (is_unused_pipe(file.fd) && unread_bytes(file.fd) == 0))
    return;
  const bool may_be_cut =
      context.supervisor != 0
          ? ask_keeper(context.supervisor, SupervisorQuery::Kind::kIsInputCut) == 1
          : capture.has_had_trigger;
  if (!may_be_cut) return;
  constexpr Text kLoss =
      "the rest of its standard input, if the signal for the checkpoint has also ended the pipe's "
      "writer; in that case start over with --fresh, and give the job a file with <";
  capture.warnings.push_back(cat("the job goes on without ", kLoss));
  capture.snapshot.processes[file.holders[0].process].losses.emplace_back(kLoss);
}

// The signal that evicts the job may also end the reader of its output, which takes a moment.
void warn_of_lost_output(CaptureContext& capture, const LiveFile& file) {
  const int64_t deadline = monotonic_now() + 100 * kMillisecond;
  for (pollfd no_reader{.fd = file.fd}; unread_bytes(file.fd) > 0 && monotonic_now() < deadline;) {
    if (sys_retry(SYS_poll, &no_reader, 1, 1) != 1) continue;
    if (unread_bytes(file.fd) == 0) return;
    return capture.warnings.push_back(
        cat(human_size(unread_bytes(file.fd)),
            " of the job's output is lost, since the program that read it from a pipe has ended; "
            "use --stdout FILE instead of a pipe"));
  }
}

StreamSet streams_of(const Inheritance& inherited, const LiveFile& file) {
  StreamSet same = 0;
  StreamSet reopened = 0;
  for (const InheritedFile& stream : inherited.files) {
    if (stream.number > kErrors) continue;
    if (is_stream(stream, file)) same |= 1U << stream.number;
    if (reopens_output(stream, file)) reopened |= 1U << stream.number;
  }
  if (same == 1U << kInput && can_resume_reading(file)) return 0;
  return same != 0 ? same : reopened;
}

// Decides which stream a descriptor belongs to when one open file description serves several
// streams, as with a terminal or after 2>&1.
int choose_stream(StreamSet streams, const LiveFile& file, Holder holder) {
  if (holder.number <= kErrors && (streams >> holder.number & 1) != 0) return holder.number;
  // A shell saves a stream at a high number while it redirects the stream's own number. So prefer a
  // stream whose own number no longer refers to this open file description.
  StreamSet parked = streams;
  auto other = std::ranges::lower_bound(file.holders, holder.process, {}, &Holder::process);
  for (;
       other != file.holders.end() && other->process == holder.process && other->number <= kErrors;
       ++other) {
    parked &= ~(1U << other->number);
  }
  if (parked != 0) streams = parked;
  for (const int number : {kOutput, kErrors}) {
    if ((streams >> number & 1) != 0) return number;
  }
  return kInput;
}

const String& redirection(const Settings& settings, int number) {
  return number == kOutput ? settings.stdout_file : settings.stderr_file;
}

// Opens the restarter's --stdout and --stderr files, positioned at their ends. If both are the same
// file, they share one open file description.
class Redirections {
 public:
  explicit Redirections(const Settings& settings) : settings_(settings) {}

  Result<Fd> open(int number) {
    const String& path = redirection(settings_, number);
    CR_ASSIGN(Fd file, open_file(path, O_WRONLY | O_CREAT | O_NOCTTY, DEFFILEMODE));
    CR_ASSIGN(const FileStatus status, status_of(file.get()));
    if (last_.valid() && same_inode(status, last_status_)) return duplicate(last_.get());
    sys(SYS_lseek, file.get(), 0, SEEK_END);
    last_ = std::move(file);
    last_status_ = status;
    return duplicate(last_.get());
  }

 private:
  const Settings& settings_;
  Fd last_;
  FileStatus last_status_{};
};

// This kind claims no files, because take_streams() selects them.
struct Streams : WithoutFiles {
  struct Stream {
    OpenFileId id = kNoOpenFile;
    int number = 0;
    uint64_t file_size = 0;  // Set if the stream was a regular file.
    // The buffered bytes, if standard input was a pipe whose writing end was still open.
    uint64_t unread = 0;
    bool was_read = false;  // The job has read from that pipe in this run.

    template <class V>
    void fields(V& v) {
      v(1, "open_file", id);
      v(2, "number", number);
      v(3, "file_size", file_size);
      v(4, "unread", unread);
      v(5, "was_read", was_read);
    }
  };

  using Record = ListRecord<Stream, "streams">;

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    for (const LiveFile& file : files) {
      const Holder holder = file.holders[0];
      const Vector<Descriptor>& table = capture.snapshot.processes[holder.process].descriptors;
      Stream stream{file.id, std::ranges::find(table, holder.number, &Descriptor::number)->stream};
      if (S_ISREG(file.status.st_mode)) {
        stream.file_size = file.status.st_size;
        Result<Fd> again = open_file(descriptor_path(file.fd), O_RDONLY | O_NONBLOCK);
        if (again.ok() && stream.file_size > 0 && !is_pseudo_file_system(file_system_of(file.fd))) {
          capture.to_sync.push_back(std::move(*again));
        }
      } else if (S_ISFIFO(file.status.st_mode) && stream.number == kInput) {
        stream.unread = unread_bytes(file.fd);
        stream.was_read = !is_unused_pipe(file.fd);
      } else if (S_ISFIFO(file.status.st_mode) && capture.evicts) {
        warn_of_lost_output(capture, file);
      }
      record.items.push_back(stream);
    }
    return record;
  }

  static Status check(const Record& record, const RestoreContext& restore_context) {
    for (const Stream& stream : record.items) {
      CR_TRY(saved_open_file(restore_context.snapshot, stream.id));
      if (stream.number < kInput || stream.number > kErrors) {
        return failure("the image is damaged: there is no standard stream ", stream.number);
      }
    }
    return {};
  }

  static void continue_old_file(const Stream& stream, const FileStatus& status) {
    if (stream.number == kOutput && static_cast<uint64_t>(status.st_size) < stream.file_size) {
      log_warning("standard output is the job's old file, but has been emptied of its ",
                  human_size(stream.file_size),
                  "; to keep earlier output, redirect with >> or use --stdout FILE");
    }
    // If the file was opened with neither O_TRUNC nor O_APPEND, the job would overwrite its start.
    sys(SYS_lseek, stream.number, 0, SEEK_END);
  }

  static Result<Fd> use_restarter_stream(const Stream& stream, const OpenFile& saved,
                                         const RestoreContext& restore_context) {
    if (!has_inherited(restore_context.context, stream.number)) {
      return open_file("/dev/null", stream.number == kInput ? O_RDONLY : O_WRONLY);
    }
    CR_ASSIGN(const FileStatus status, status_of(stream.number));
    const bool is_old_file =
        S_ISREG(status.st_mode) &&
        (leads_to(saved.label, status) || leads_to(restore_context.relocate(saved.label), status));
    if (is_old_file && stream.number != kInput) continue_old_file(stream, status);
    // An event loop depends on O_NONBLOCK. It is not set on a terminal, which the user's shell
    // shares.
    if ((saved.flags & O_NONBLOCK) != 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) {
      sys(SYS_fcntl, stream.number, F_SETFL, sys(SYS_fcntl, stream.number, F_GETFL) | O_NONBLOCK);
    }
    if (stream.unread > 0 || stream.was_read) {
      log_warning(
          "standard input was a pipe that was still being fed, and the job now reads this "
          "command's instead; to have it read on where it was, give it a file with <");
    }
    return duplicate(stream.number);
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    const Settings& settings = reopened.restore_context.context.settings;
    Redirections redirections(settings);
    for (const Stream& stream : record.items) {
      CR_ASSIGN(const OpenFile* saved, reopened.saved(stream.id));
      const bool redirected =
          stream.number != kInput && !redirection(settings, stream.number).empty();
      CR_ASSIGN(Fd file, redirected
                             ? redirections.open(stream.number)
                             : use_restarter_stream(stream, *saved, reopened.restore_context));
      CR_TRY(reopened.provide(stream.id, std::move(file)));
    }
    return {};
  }
};

}  // namespace

extern const Kind kStreamKind = make_kind<Streams>(1, "stream");

Vector<LiveStream> take_streams(CaptureContext& capture, Vector<LiveFile>& files) {
  Vector<LiveStream> streams = {{kInput}, {kOutput}, {kErrors}};
  std::erase_if(files, [&](const LiveFile& file) {
    warn_of_cut_input(capture, file);
    const StreamSet set = streams_of(capture.snapshot.context.inherited, file);
    if (set == 0) return false;
    for (const Holder holder : file.holders) {
      LiveFile& stream = streams[choose_stream(set, file, holder)].file;
      if (stream.holders.empty())
        stream = {kNoOpenFile, file.fd, file.flags, file.status, file.link};
      stream.holders.push_back(holder);
    }
    return true;
  });
  std::erase_if(streams, [](const LiveStream& stream) { return stream.file.holders.empty(); });
  return streams;
}

Status follow_new_redirections(const RestoreContext& restore_context, std::span<StoredFd> files) {
  const JobContext& before = restore_context.snapshot.context;
  Redirections redirections(restore_context.context.settings);
  for (const int number : {kOutput, kErrors}) {
    const String& was = redirection(before.settings, number);
    const String& now = redirection(restore_context.context.settings, number);
    if (was.empty() || now.empty() || was == now) continue;
    const Result<FileStatus> old =
        status_of(restore_context.relocate(join_path(before.directory, was)));
    if (!old.ok() || leads_to(real_path(absolute_path(now).value_or({})), *old)) continue;
    for (StoredFd& file : files) {
      const Result<FileStatus> status = status_of(file.get());
      const bool writes = (sys(SYS_fcntl, file.get(), F_GETFL) & O_ACCMODE) == O_WRONLY;
      if (!writes || !status.ok() || !same_inode(*status, *old)) continue;
      CR_ASSIGN(file, redirections.open(number));
    }
  }
  return {};
}

}  // namespace cr
