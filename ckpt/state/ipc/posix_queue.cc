// Saves and restores POSIX message queues. Messages cannot be peeked at, so they are received and
// sent again. They always fit, unless a process outside the job sends to the queue meanwhile.
#include <mqueue.h>
#include <sys/statfs.h>

#include <algorithm>

#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/state/kind/kind.h"
#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr uint64_t kMqueueMagic = 0x19800202;
constexpr timespec kNoWait{};

struct QueuedMessage {
  uint32_t priority = 0;
  Bytes body;

  bool operator==(const QueuedMessage&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "priority", priority);
    v(2, "body", body);
  }
};

struct Queue {
  String name;  // Without the leading slash. Empty if the queue was unlinked.
  uint32_t mode = 0;
  int64_t most_messages = 0;  // mq_maxmsg.
  int64_t message_size = 0;   // mq_msgsize, the largest size that a message may have.
  Vector<QueuedMessage> messages;
  Vector<OpenFileId> files;

  template <class V>
  void fields(V& v) {
    v(1, "name", name);
    v(2, "mode", mode);
    v(3, "most_messages", most_messages);
    v(4, "message_size", message_size);
    v(5, "messages", messages);
    v(6, "files", files);
  }
};

Result<Fd> reopen(int fd, int access) { return open_file(descriptor_path(fd), access); }

mq_attr attributes_of(int fd) {
  mq_attr attributes{};
  sys(SYS_mq_getsetattr, fd, nullptr, &attributes);
  return attributes;
}

Vector<QueuedMessage> take_messages(int fd) {
  Vector<QueuedMessage> messages;
  const mq_attr attributes = attributes_of(fd);
  Bytes buffer(attributes.mq_msgsize);
  for (long left = attributes.mq_curmsgs; left > 0; left--) {
    uint32_t priority = 0;
    const long size =
        sys(SYS_mq_timedreceive, fd, buffer.data(), buffer.size(), &priority, &kNoWait);
    if (size < 0) break;
    messages.push_back({priority, Bytes(buffer.data(), buffer.data() + size)});
  }
  return messages;
}

Status put_messages(int fd, const Queue& queue) {
  for (const QueuedMessage& message : queue.messages) {
    CR_TRY(check(sys(SYS_mq_timedsend, fd, message.body.data(), message.body.size(),
                     message.priority, &kNoWait),
                 "cannot put the messages back into the POSIX queue ", quote(queue.name)));
  }
  return {};
}

Result<Queue> capture_queue(const CaptureContext& capture, const LiveFile& file) {
  CR_ASSIGN(const Fd fd, reopen(file.fd, O_RDWR));
  char status[128] = {};
  sys(SYS_pread64, fd.get(), status, sizeof status - 1, 0);
  if (number_after(status, "NOTIFY_PID:", 10).value_or(0) != 0) {
    return failure(describe_holder(capture, file.holders[0]),
                   " is a POSIX message queue with a pending mq_notify(), which cannot be saved");
  }
  const mq_attr attributes = attributes_of(fd.get());
  Queue queue{String(file.status.st_nlink == 0 ? Text() : base_name(file.link)),
              file.status.st_mode & 0777, attributes.mq_maxmsg, attributes.mq_msgsize,
              take_messages(fd.get())};
  if (const Status put = put_messages(fd.get(), queue); !put.ok())
    return job_data_lost(put.error());
  return queue;
}

Status restore_queue(const Queue& queue, ReopenedFiles& reopened) {
  const String name = queue.name.empty() ? cat("ckpt-", Hex{random_nonce()}) : queue.name;
  const mq_attr attributes{.mq_maxmsg = queue.most_messages, .mq_msgsize = queue.message_size};
  CR_ASSIGN(const Fd fd, checked_fd(sys(SYS_mq_open, name.c_str(), O_CREAT | O_RDWR | O_CLOEXEC,
                                        0600, &attributes),
                                    "cannot make the POSIX message queue ", quote(name)));
  if (queue.name.empty()) sys(SYS_mq_unlink, name.c_str());
  // A queue that the last run left behind may hold messages from after the checkpoint.
  const Vector<QueuedMessage> found = take_messages(fd.get());
  if (!found.empty() && found != queue.messages) {
    log_warning("the POSIX message queue ", quote(name), " has changed since the checkpoint. Its ",
                found.size(), " messages are replaced by those of the checkpoint");
  }
  CR_TRY(put_messages(fd.get(), queue));
  for (const OpenFileId id : queue.files) {
    CR_ASSIGN(const OpenFile* saved, reopened.saved(id));
    CR_ASSIGN(Fd file, reopen(fd.get(), saved->flags & O_ACCMODE));
    CR_TRY(reopened.provide(id, std::move(file)));
  }
  sys(SYS_fchmod, fd.get(), queue.mode & 0777);
  return {};
}

struct PosixQueues {
  using Record = ListRecord<Queue, "queues">;

  // A message queue looks like a regular file of a fixed size.
  static bool claims(const LiveFile& file) {
    constexpr off_t kStatusSize = 80;

    return S_ISREG(file.status.st_mode) && file.status.st_size == kStatusSize &&
           (file.flags & O_PATH) == 0 && file_system_of(file.fd) == kMqueueMagic;
  }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    Vector<uint64_t> inodes;
    for (const LiveFile& file : files) {
      const size_t index = std::ranges::find(inodes, file.status.st_ino) - inodes.begin();
      if (index == inodes.size()) {
        inodes.push_back(file.status.st_ino);
        CR_ASSIGN(record.items.emplace_back(), capture_queue(capture, file));
      }
      record.items[index].files.push_back(file.id);
    }
    return record;
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    for (const Queue& queue : record.items) CR_TRY(restore_queue(queue, reopened));
    return {};
  }
};

}  // namespace

extern const Kind kPosixQueueKind = make_kind<PosixQueues>(29, "POSIX message queue");

}  // namespace cr
