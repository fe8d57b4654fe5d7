#include "restart/memory/carried_files.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "ckpt/record/encoding.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

bool is_libc(Text path) {
  return base_name(path).starts_with("libc.so") || base_name(path).starts_with("libc-2.");
}

struct FileComparison {
  Vector<UnchangedFile> files;

  template <class V>
  void fields(V& v) {
    v(1, "files", files);
  }
};

bool is_among(const UnchangedFile& file, std::span<const UnchangedFile> known) {
  const auto found = std::ranges::lower_bound(known, file.content, {}, &UnchangedFile::content);
  return found != known.end() && *found == file;
}

}  // namespace

bool may_be_on_disk(const Mapping& mapping) {
  return mapping.backing == Backing::kCarried && mapping.has(kPristine) &&
         mapping.content != kNoContent && mapping.scratch.empty() && !forced("no-files-on-disk");
}

bool is_known_unchanged(const RestoreContext& restore_context, const Mapping& mapping) {
  return std::ranges::binary_search(restore_context.unchanged_files, mapping.content, {},
                                    &UnchangedFile::content);
}

void CarriedFiles::open(const String& name) {
  if (name == name_) return;
  name_ = name;
  const String path = restore_context_.relocate(name);
  const Result<FileStatus> status = status_of(path);
  const bool regular = status.ok() && S_ISREG(status->st_mode);
  file_ = regular ? open_file(path, O_RDONLY | O_NONBLOCK).value_or({}) : Fd();
  status_ = file_.valid() ? status_of(file_.get()).value_or({}) : FileStatus{};
}

bool CarriedFiles::covers(const Mapping& mapping) const {
  const uint64_t size = round_up(status_.st_size, kPageSize);
  return file_.valid() && mapping.offset <= size && mapping.range.size() <= size - mapping.offset;
}

// Whether the mapping's file has an executable mapping too. The segments of a program or library
// lie side by side, so only the neighbouring mappings are searched.
bool CarriedFiles::is_code(const Mapping& mapping) const {
  constexpr ptrdiff_t kNeighbours = 8;
  const std::span<const Mapping> all = process_.mappings;
  const ptrdiff_t index = &mapping - all.data();
  return std::any_of(all.begin() + std::max(index - kNeighbours, 0L),
                     all.begin() + std::min(index + kNeighbours, std::ssize(all)),
                     [&](const Mapping& other) {
                       return (other.protection & PROT_EXEC) != 0 && other.name == mapping.name;
                     });
}

bool CarriedFiles::remap_onto_file(const Mapping& mapping, uint64_t address, StagingArea& area) {
  if (mapping.backing != Backing::kCarried || mapping.deleted || mapping.shared ||
      mapping.content == kNoContent || is_code(mapping)) {
    return false;
  }
  open(mapping.name);
  if (!covers(mapping)) return false;
  const uint64_t size = mapping.range.size();
  const uint64_t overlay = area.take(size).start;
  if (sys(SYS_mmap, overlay, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file_.get(),
          mapping.offset) < 0)
    return false;
  for (uint64_t at = 0; at < size; at += kPageSize) {
    const uint8_t* saved = pointer_to(address + at);
    uint8_t* page = pointer_to(overlay + at);
    if (std::memcmp(page, saved, kPageSize) != 0) std::memcpy(page, saved, kPageSize);
  }
  if (sys(SYS_mremap, overlay, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) >= 0)
    return true;
  sys(SYS_munmap, overlay, size);
  return false;
}

bool CarriedFiles::is_unchanged(const Mapping& mapping) {
  if (!may_be_on_disk(mapping)) return false;
  open(mapping.name);
  const UnchangedFile file{mapping.content, status_.st_dev, status_.st_ino,
                           to_nanoseconds(status_.st_ctim)};
  if (covers(mapping)) {
    if (is_among(file, restore_context_.unchanged_files)) return true;
    if (restore_context_.image.matches(mapping.content, file_.get(), mapping.offset)) {
      compared_.push_back(file);
      return true;
    }
  }
  // An older libc has an inaccessible gap between its segments, which reaches beyond its file.
  if (is_libc(mapping.name) && mapping.protection != PROT_NONE) other_libc_ = mapping.name;
  return false;
}

bool CarriedFiles::map_file(const Mapping& mapping, uint64_t address) {
  const int flags = MAP_FIXED | (mapping.shared ? MAP_SHARED : MAP_PRIVATE);
  return sys(SYS_mmap, address, mapping.range.size(), mapping.protection, flags, file_.get(),
             mapping.offset) >= 0;
}

Result<Vector<UnchangedFile>> CarriedFiles::verify_copies() {
  std::ranges::sort(compared_, {}, &UnchangedFile::content);
  Vector<ContentId> contents;
  for (const UnchangedFile& file : compared_) contents.push_back(file.content);
  CR_TRY(restore_context_.image.verify(contents));
  return std::exchange(compared_, {});
}

void CarriedFiles::warn_if_libc_differs() const {
  if (other_libc_.empty()) return;
  log_warning("this host's ", quote(other_libc_),
              " is not the one that the job started with. The job "
              "keeps its own, but a library that it loads from now on may not work with that");
}

void send_file_comparison(const RestoreContext& restore_context, const Process& process,
                          const Channel& restorer) {
  CarriedFiles files(restore_context, process);
  for (const Mapping& mapping : process.mappings) files.is_unchanged(mapping);
  // If a copy in the image is damaged, report no files. The restorer then unpacks the copy, and
  // finds and reports the damage itself.
  ignore(restorer.send(0, encode(FileComparison{files.verify_copies().value_or({})})));
}

void receive_file_comparison(RestoreContext& restore_context) {
  const Channel keeper = std::exchange(restore_context.comparison_channel, {});
  if (!keeper.is_open()) return;
  const Result<Message> message = keeper.receive();
  if (message.ok())
    restore_context.unchanged_files = decode<FileComparison>(message->body).value_or({}).files;
}

Status compare_common_files(RestoreContext& restore_context) {
  Vector<uint32_t> uses(restore_context.image.content_count() + size_t{1});
  CarriedFiles files(restore_context, restore_context.snapshot.processes[0]);
  for (const Process& process : restore_context.snapshot.processes) {
    for (const Mapping& mapping : process.mappings) {
      // Each content is compared once, when a second mapping is found to use it.
      if (++uses[mapping.content] == 2) files.is_unchanged(mapping);
    }
  }
  CR_ASSIGN(restore_context.unchanged_files, files.verify_copies());
  return {};
}

String find_unchanged_program(const RestoreContext& restore_context, const Process& process) {
  // Only the program's first mapping is compared, since it has the ELF headers and the build id.
  for (const Mapping& mapping : process.mappings) {
    if (mapping.name != process.program || mapping.offset != 0) continue;
    const bool unchanged = CarriedFiles(restore_context, process).is_unchanged(mapping);
    return unchanged ? restore_context.relocate(process.program) : String();
  }
  return {};
}

}  // namespace cr
