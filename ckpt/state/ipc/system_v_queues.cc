// Saves and restores System V message queues.
#include <sys/msg.h>

#include "ckpt/state/ipc/system_v.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr IpcType kType = IpcType::kQueue;
constexpr size_t kTypeSize = sizeof(long);

struct Queue {
  IpcObject object;
  uint64_t capacity = 0;   // In bytes: msg_qbytes.
  Vector<Bytes> messages;  // Each message starts with its type, in the form that msgsnd() takes.

  template <class V>
  void fields(V& v) {
    v(1, "object", object);
    v(2, "capacity", capacity);
    v(3, "messages", messages);
  }
};

Result<Queue> capture_queue(const IpcObject& object) {
  const String name = describe_ipc_object(kType, object.id);
  msqid_ds status{};
  CR_TRY(check(sys(SYS_msgctl, object.id, IPC_STAT, &status), "cannot examine ", name));
  Queue queue{object, status.msg_qbytes};
  msginfo limits{};
  sys(SYS_msgctl, 0, IPC_INFO, &limits);
  Bytes buffer(kTypeSize + std::min<uint64_t>(limits.msgmax, status.__msg_cbytes));
  for (size_t i = 0; i < status.msg_qnum; i++) {
    const long size = forced("no-msg-copy")
                          ? -ENOSYS
                          : sys(SYS_msgrcv, object.id, buffer.data(), buffer.size() - kTypeSize, i,
                                MSG_COPY | IPC_NOWAIT);
    if (size < 0) {
      return transient_failure(
          name,
          " holds messages that this kernel does not let ckpt copy; save when it "
          "is empty");
    }
    queue.messages.emplace_back(buffer.data(), buffer.data() + kTypeSize + size);
  }
  return queue;
}

Status refill(const Queue& queue) {
  const int id = queue.object.id;
  long type = 0;
  // A queue that the last run left behind may hold messages from after the checkpoint.
  while (sys(SYS_msgrcv, id, &type, 0, 0, MSG_NOERROR | IPC_NOWAIT) >= 0) {
  }
  for (const Bytes& message : queue.messages) {
    CR_TRY(check(sys(SYS_msgsnd, id, message.data(), message.size() - kTypeSize, IPC_NOWAIT),
                 "cannot put the messages back into ", describe_ipc_object(kType, id)));
  }
  msqid_ds status{};
  sys(SYS_msgctl, id, IPC_STAT, &status);
  status.msg_qbytes = queue.capacity;
  sys(SYS_msgctl, id, IPC_SET, &status);
  return {};
}

struct Queues : WithoutFiles {
  using Record = ListRecord<Queue, "queues">;

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> /*files*/) {
    Record record;
    for (const IpcObject& object : find_ipc_objects(capture, kType)) {
      CR_ASSIGN(record.items.emplace_back(), capture_queue(object));
    }
    return record;
  }

  static Status check(const Record& record, const RestoreContext& restore_context) {
    for (const Queue& queue : record.items) {
      for (const Bytes& message : queue.messages) {
        if (message.size() < kTypeSize) return failure("the image has a message with no type");
      }
      CR_TRY(check_ipc_id(kType, queue.object, restore_context));
    }
    return {};
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    CR_TRY(make_ipc_objects_of(kType, record.items, reopened.restore_context));
    for (const Queue& queue : record.items) CR_TRY(refill(queue));
    return {};
  }
};

}  // namespace

extern const Kind kQueuesKind = make_kind<Queues>(kQueuesKindId, "System V message queues");

}  // namespace cr
