#include "ckpt/state/kind/kind.h"

namespace cr {

String describe_holder(const CaptureContext& capture, Holder holder) {
  const Process& process = capture.snapshot.processes[holder.process];
  return cat("descriptor ", holder.number, " of ", quote(process.name), " (process ", process.pid,
             ")");
}

Result<String> read_fdinfo(const CaptureContext& capture, Holder holder) {
  const LiveProcess& process = capture.processes[holder.process];
  const auto live =
      std::ranges::lower_bound(process.descriptors, holder.number, {}, &LiveDescriptor::number);
  if (live != process.descriptors.end() && live->is_set_aside)
    return read_file(cat("/proc/thread-self/fdinfo/", int{live->duplicate}));
  return read_file(cat(process.proc, "/fdinfo/", holder.number));
}

Result<const OpenFile*> saved_open_file(const Snapshot& snapshot, OpenFileId id) {
  if (id == kNoOpenFile || id > snapshot.open_files.size()) {
    return failure("the image is damaged: it has no open file ", id);
  }
  return &snapshot.open_files[id - 1];
}

Result<const OpenFile*> ReopenedFiles::saved(OpenFileId id) const {
  return saved_open_file(restore_context.snapshot, id);
}

Status ReopenedFiles::provide(OpenFileId id, Fd file) {
  CR_TRY(saved(id));
  if (files_[id - 1].valid()) return failure("the image is damaged: open file ", id, " is twofold");
  CR_ASSIGN(files_[id - 1], store_.add(std::move(file)));
  return {};
}

}  // namespace cr
