#include "ckpt/state/files/memfd_program.h"

#include <algorithm>

#include "ckpt/state/files/common/unlinked_files.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {

Status capture_memfd_programs(CaptureContext& capture) {
  // Forked processes share their program, so each inode is saved once.
  Vector<std::pair<uint64_t, ContentId>> saved_inodes;
  for (size_t i = 0; i < capture.processes.size(); i++) {
    Process& process = capture.snapshot.processes[i];
    if (process.zombie || !process.program.starts_with(kMemfdPrefix)) continue;
    const String link = cat(capture.processes[i].proc, "/exe");
    CR_ASSIGN(const String target, read_link(link));
    // An earlier restart could not restore the link, and has warned about it.
    if (!target.starts_with(kMemfdPrefix)) continue;
    CR_ASSIGN(Fd file, open_file(link, O_RDONLY));
    CR_ASSIGN(const FileStatus status, status_of(file.get()));
    const auto known =
        std::ranges::find(saved_inodes, status.st_ino, &std::pair<uint64_t, ContentId>::first);
    if (known != saved_inodes.end()) {
      process.program_content = known->second;
      continue;
    }
    const auto size = static_cast<uint64_t>(status.st_size);
    process.program_content = capture.image.add({size, {{0, size}}, file.get()});
    saved_inodes.emplace_back(status.st_ino, process.program_content);
    capture.held.push_back(std::move(file));
  }
  return {};
}

Result<Fd> make_memfd_program(const Process& process, ByteView content) {
  Text name = process.program;
  if (name.starts_with(kMemfdPrefix)) name.remove_prefix(kMemfdPrefix.size());
  CR_ASSIGN(const Fd file, make_memory_file(name));
  CR_TRY(write_all(file.get(), content, process.program));
  // The kernel refuses an executable that is open for writing, so reopen it read-only.
  return open_file(descriptor_path(file.get()), O_RDONLY);
}

}  // namespace cr
