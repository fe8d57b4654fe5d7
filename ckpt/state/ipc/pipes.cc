// Saves and restores pipes and FIFOs, including the bytes that are buffered in them.
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <climits>
#include <tuple>

#include "ckpt/job/unused_pipes.h"
#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/state/kind/inherited.h"
#include "ckpt/state/kind/kind.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

struct Pipe {
  Vector<OpenFileId> ends;
  String path;  // The path of a FIFO. Empty for a pipe.
  uint32_t mode = 0;
  uint32_t capacity = 0;
  ContentId content = kNoContent;
  Vector<uint32_t> packets;    // The size of each packet, if the pipe was written with O_DIRECT.
  bool leads_outside = false;  // A process outside the job holds the other end.
  // A FIFO that no process has opened for writing yet, so that its reader sees no hang-up.
  bool awaits_writer = false;
  // The job inherited the pipe and has never used it. The runtime warns if it does so later.
  bool is_unused = false;
  Vector<SavedHolder> to_mark_used;  // The ends for which the runtime must not give that warning.

  template <class V>
  void fields(V& v) {
    v(1, "ends", ends);
    v(2, "path", path);
    v(3, "mode", mode);
    v(4, "capacity", capacity);
    v(5, "content", content);
    v(6, "packets", packets);
    v(7, "leads_outside", leads_outside);
    v(8, "awaits_writer", awaits_writer);
    v(9, "is_unused", is_unused);
    v(10, "to_mark_used", to_mark_used);
  }
};

struct Ends {
  Fd reader;
  Fd writer;
};

Result<Ends> make_pipe() {
  int fds[2] = {-1, -1};
  CR_TRY(check(sys(SYS_pipe2, fds, O_CLOEXEC | O_NONBLOCK), "cannot make a pipe"));
  return Ends{Fd(fds[0]), Fd(fds[1])};
}

// With no events requested, poll() reports only POLLHUP and POLLERR.
bool far_end_is_closed(int end) {
  pollfd events{.fd = end};
  return sys_retry(SYS_poll, &events, 1, 0) == 1;
}

long set_capacity(int pipe, uint64_t capacity) {
  if (sys(SYS_fcntl, pipe, F_GETPIPE_SZ) == static_cast<long>(capacity)) return 0;
  return sys(SYS_fcntl, pipe, F_SETPIPE_SZ, capacity);
}

// Reads everything from a non-blocking pipe. A read stops early only at the end of a packet, so
// `read_sizes` gets the sizes of the packets.
Bytes drain(int reader, Vector<uint32_t>& read_sizes) {
  Bytes bytes(unread_bytes(reader));
  size_t done = 0;
  while (done < bytes.size()) {
    const long got = sys_retry(SYS_read, reader, bytes.data() + done, bytes.size() - done);
    if (got <= 0) break;
    read_sizes.push_back(static_cast<uint32_t>(got));
    done += got;
  }
  bytes.resize(done);
  return bytes;
}

// Copies the pipe's bytes with tee(), which leaves them in the pipe. So the job loses nothing if
// the saver dies here.
Status save_bytes(CaptureContext& capture, int reader, bool in_packets, Text name, Pipe& pipe) {
  const size_t count = unread_bytes(reader);
  if (count == 0) return {};
  CR_ASSIGN(const Ends copy, make_pipe());
  const long resized = set_capacity(copy.writer.get(), pipe.capacity);
  const long copied = sys_retry(SYS_tee, reader, copy.writer.get(), INT_MAX, SPLICE_F_NONBLOCK);
  if (copied < static_cast<long>(count)) {
    return transient_failure(
        "cannot copy the ", human_size(count), " in the pipe at ", name,
        resized < 0 ? "; raise fs.pipe-user-pages-soft or fs.pipe-max-size" : "");
  }
  pipe.content = capture.image.add(drain(copy.reader.get(), pipe.packets));
  if (pipe.packets.size() == 1 && !in_packets) pipe.packets.clear();
  return {};
}

// Whether any process has an empty FIFO open for writing. tee() fails with EAGAIN if so, and
// otherwise returns 0.
Result<bool> has_writer(int reader) {
  CR_ASSIGN(const Ends copy, make_pipe());
  return sys_retry(SYS_tee, reader, copy.writer.get(), 1, SPLICE_F_NONBLOCK) != 0;
}

// Whether the job inherited this end and shows no sign of needing it. The runtime cannot see a pipe
// being opened as /dev/fd/N, so the command line is searched for that path.
bool is_inherited_and_unused(const CaptureContext& capture, const LiveFile& end) {
  const JobContext& context = capture.snapshot.context;
  const int number = end.holders[0].number;
  const String name = cat("/fd/", number);
  return is_unused_pipe(end.fd) && number > 2 &&
         std::ranges::all_of(end.holders, [&](Holder holder) { return holder.number == number; }) &&
         std::ranges::none_of(context.origin.command,
                              [&](const String& word) { return word.find(name) != String::npos; });
}

Result<Pipe> capture_pipe(CaptureContext& capture, std::span<const LiveFile* const> ends) {
  const LiveFile& first = *ends[0];
  Pipe pipe{.mode = first.status.st_mode & ALLPERMS,
            .capacity = static_cast<uint32_t>(sys(SYS_fcntl, first.fd, F_GETPIPE_SZ))};
  FdRef reader;
  FdRef writer;
  bool in_packets = false;
  for (const LiveFile* end : ends) {
    pipe.ends.push_back(end->id);
    if (end->readable()) reader = end->fd;
    if (end->writable()) writer = end->fd;
    in_packets |= (end->flags & O_DIRECT) != 0;
  }
  const bool closed = far_end_is_closed(first.fd);
  const bool finished_input = closed && writer < 0 && is_inherited(capture, first);
  if (first.link.starts_with('/') && leads_to(first.link, first.status) && !finished_input) {
    pipe.path = first.link;
  }
  pipe.leads_outside = (reader < 0 || writer < 0) && !closed;
  if (pipe.leads_outside && writer < 0 && !pipe.path.empty()) {
    CR_ASSIGN(pipe.leads_outside, has_writer(reader));
    pipe.awaits_writer = !pipe.leads_outside;
  }
  // A FIFO without a reader keeps its bytes for the next reader, so open a reader to save them.
  Fd borrowed;
  if (reader < 0 && closed && !pipe.path.empty() && unread_bytes(writer) > 0) {
    CR_ASSIGN(borrowed, open_file(descriptor_path(writer), O_RDONLY | O_NONBLOCK));
    reader = borrowed.get();
  }
  if (reader >= 0) {
    CR_TRY(
        save_bytes(capture, reader, in_packets, describe_holder(capture, first.holders[0]), pipe));
  }
  pipe.is_unused = pipe.leads_outside && ends.size() == 1 && pipe.content == kNoContent &&
                   is_inherited_and_unused(capture, first);
  // An earlier restart closed the far end of an unused pipe. The warning is still due if the job
  // uses it.
  const bool is_still_unused = closed && capture.snapshot.context.restart_count != 0;
  for (const LiveFile* end : ends) {
    if (pipe.is_unused || is_still_unused || !is_unused_pipe(end->fd)) continue;
    pipe.to_mark_used.push_back(saved_holder(capture, end->holders[0]));
  }
  return pipe;
}

Status refill(const Pipe& pipe, int writer, ByteView bytes) {
  // This may fail if the host allows only smaller pipes, which is fine as long as the bytes fit.
  set_capacity(writer, std::max<uint64_t>(pipe.capacity, bytes.size()));
  if (!pipe.packets.empty()) sys(SYS_fcntl, writer, F_SETFL, O_NONBLOCK | O_DIRECT);
  for (size_t packet = 0; !bytes.empty(); packet++) {
    const size_t wanted = packet < pipe.packets.size() ? pipe.packets[packet] : bytes.size();
    const size_t size = std::min(wanted, bytes.size());
    if (sys_retry(SYS_write, writer, bytes.data(), size) != static_cast<long>(size)) {
      return wrong_host("cannot make a pipe of ", human_size(pipe.capacity),
                        "; raise fs.pipe-max-size or fs.pipe-user-pages-soft");
    }
    bytes = bytes.subspan(size);
  }
  return {};
}

// Opens both ends of a FIFO, creating it if necessary. An end that the job does not hold is closed
// when the result is destroyed.
Result<Ends> open_fifo(const Pipe& pipe, const String& path, Bytes& bytes) {
  if (!status_of(path).ok()) {
    CR_TRY(make_directories(directory_name(path)));
    CR_TRY(check(sys(SYS_mknodat, AT_FDCWD, path.c_str(), S_IFIFO | (pipe.mode & ALLPERMS), 0),
                 "cannot create the FIFO ", quote(path)));
    sys(SYS_fchmodat, AT_FDCWD, path.c_str(), pipe.mode & ALLPERMS);
  }
  Ends ends;
  CR_ASSIGN(ends.reader, open_file(path, O_RDONLY | O_NONBLOCK));
  if (pipe.awaits_writer) return ends;
  CR_ASSIGN(ends.writer, open_file(path, O_WRONLY | O_NONBLOCK));
  if (bytes.empty()) return ends;
  // If a process outside the job has kept the FIFO open, the saved bytes are still in it and must
  // not be written twice.
  Vector<uint32_t> read_sizes;
  const Bytes found = drain(ends.reader.get(), read_sizes);
  if (text_of(found).starts_with(text_of(bytes))) bytes.clear();
  bytes.insert(bytes.end(), found.begin(), found.end());
  return ends;
}

Status restore_pipe(const Pipe& pipe, ReopenedFiles& reopened) {
  const RestoreContext& restore_context = reopened.restore_context;
  Bytes bytes;
  if (pipe.content != kNoContent) {
    CR_ASSIGN(bytes, restore_context.image.read_all(pipe.content));
  }
  CR_ASSIGN(Ends ends, pipe.path.empty()
                           ? make_pipe()
                           : open_fifo(pipe, restore_context.relocate(pipe.path), bytes));
  CR_TRY(refill(pipe, (ends.writer.valid() ? ends.writer : ends.reader).get(), bytes));
  // Keep an O_PATH descriptor through which to open further ends. Once an end has been provided,
  // the DescriptorStore may move it out of this process's table.
  CR_ASSIGN(const Fd name, open_file(descriptor_path(ends.reader.get()), O_PATH));
  const String again = descriptor_path(name.get());
  for (const OpenFileId id : pipe.ends) {
    CR_ASSIGN(const OpenFile* saved, reopened.saved(id));
    const int access = saved->flags & O_ACCMODE;
    Fd& made = access == O_RDONLY ? ends.reader : ends.writer;
    CR_ASSIGN(Fd end, access != O_RDWR && made.valid() ? Result<Fd>(std::move(made))
                                                       : open_file(again, access | O_NONBLOCK));
    CR_TRY(reopened.provide(id, std::move(end)));
    if (pipe.leads_outside && !pipe.is_unused && id == pipe.ends[0]) {
      log_warning(quote(saved->label),
                  " led to a process outside the job, and comes back closed at "
                  "that end",
                  pipe.path.empty() ? "" : " unless that process has the FIFO open");
    }
  }
  return {};
}

struct Pipes {
  using Record = ListRecord<Pipe, "pipes">;

  static bool claims(const LiveFile& file) {
    return S_ISFIFO(file.status.st_mode) && (file.flags & O_PATH) == 0;
  }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Vector<const LiveFile*> ends;
    for (const LiveFile& file : files) ends.push_back(&file);
    std::ranges::sort(ends, {}, [](const LiveFile* end) {
      return std::tuple(end->status.st_dev, end->status.st_ino, end->id);
    });
    Record record;
    for (auto first = ends.begin(); first != ends.end();) {
      const auto last = std::find_if(first, ends.end(), [&](const LiveFile* end) {
        return !same_inode(end->status, (*first)->status);
      });
      CR_ASSIGN(record.items.emplace_back(), capture_pipe(capture, {first, last}));
      first = last;
    }
    return record;
  }

  static Status check(const Record& record, const RestoreContext& restore_context) {
    const ImageReader& image = restore_context.image;
    for (const Pipe& pipe : record.items) {
      if (pipe.content > image.content_count() ||
          (pipe.content != kNoContent && image.info(pipe.content).size > kGiB)) {
        return failure("the image is damaged: the bytes of a pipe are not in it");
      }
      if (pipe.path.empty()) continue;
      CR_TRY(check_saved_path(pipe.path));
      const String path = restore_context.relocate(pipe.path);
      const Result<FileStatus> status = status_of(path);
      if (status.ok() && !S_ISFIFO(status->st_mode) && !restore_context.journal.undoes(path)) {
        return failure(quote(path), " was a FIFO and is something else now; move it away");
      }
    }
    return {};
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    for (const Pipe& pipe : record.items) CR_TRY(restore_pipe(pipe, reopened));
    return {};
  }

  static bool needs_finish(const Record& record) {
    return std::ranges::any_of(record.items,
                               [](const Pipe& pipe) { return !pipe.to_mark_used.empty(); });
  }

  static Status finish(const Record& record, const RestoreContext& /*restore_context*/,
                       const Process& process) {
    for (const Pipe& pipe : record.items) {
      for (const SavedHolder& holder : pipe.to_mark_used) {
        if (holder.pid == process.pid) mark_pipe_used(holder.number);
      }
    }
    return {};
  }
};

}  // namespace

extern const Kind kPipeKind = make_kind<Pipes>(4, "pipe");

}  // namespace cr
