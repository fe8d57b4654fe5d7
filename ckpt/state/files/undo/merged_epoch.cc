#include "ckpt/state/files/undo/merged_epoch.h"

#include <cstring>
#include <tuple>

#include "ckpt/journal/directory.h"
#include "ckpt/journal/old_data.h"
#include "ckpt/state/files/undo/find_journal.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {

using namespace journal;

namespace {

constexpr uint64_t kMaxCapacity = 256 * kMiB;
constexpr uint32_t kWritingFlags =
    kWritten | kWrittenInPlace | kMtimeSet | kModeSet | kWritableWithoutCalls;
// What any node knows of a file holds for the merged record too.
constexpr uint32_t kAccumulatedFlags = kWritingFlags | kHasOtherWriter | kMarked | kGone |
                                       kDataLost | kLinked | kToBeRecreated | kMovedToShared;

// A record in one of the parts' epochs.
struct Source {
  Ticket ticket;
  size_t epoch;
  Offset offset;

  auto operator<=>(const Source&) const = default;
};

// One node's record of a shared file.
struct NodeFile {
  // Each node numbers devices in its own way, so this is the head's number.
  uint64_t device;
  uint64_t inode;
  Source source;
  const FileRecord* record;
  // For a file that the node has created, the name that it was given, and that change's ticket.
  Text name;
  Ticket named = 0;

  auto order() const { return std::tuple(device, inode, source); }
};

// All nodes' records of one file.
struct MergedFile {
  const NodeFile* first;  // Unless the file is new, this has its state at the checkpoint.
  Ticket since;           // From this ticket on, the inode number stands for this file.
  bool is_new;
  uint32_t flags;
  uint64_t appended = 0;
  uint64_t activity = 0;
  int64_t explicit_mtime = 0;
  String link;
  Offset offset = 0;  // In the merged log, once it is there.
};

uint64_t device_above(Text path) {
  return status_of(nearest_existing(directory_name(path))).value_or({}).st_dev;
}

class EpochMerger {
 public:
  EpochMerger(Vector<Epoch> epochs, const JobContext& context, const WriterChecks& writer_checks)
      : epochs_(std::move(epochs)), context_(context), writer_checks_(writer_checks) {
    for (const Epoch& epoch : epochs_) relocations_.push_back(relocation_of(epoch, context));
  }

  Status write(const String& directory) {
    for (size_t epoch = 0; epoch < epochs_.size(); epoch++) list_records(epoch);
    std::ranges::sort(sources_);
    group_files();
    CR_ASSIGN(const Pages memory, create_epoch(describe(directory)));
    log_ = Log(memory.range().start, directory);
    data_ = open_in_epoch(directory, kDataName, O_WRONLY);
    for (const Source& source : sources_) CR_TRY(copy_record(source));
    if ((log_.header().flags & kOverflowed) != 0)
      return failure("the journals of the job's nodes do not fit into ", quote(directory));
    CR_TRY(check(sys_retry(SYS_fsync, data_.get()), "cannot sync ", quote(directory)));
    adopt_history();
    log_.sync();
    return check(sys_retry(SYS_fsync, open_file(directory, O_RDONLY).value_or({}).get()),
                 "cannot sync ", quote(directory));
  }

 private:
  bool is_shared(size_t epoch, Text path) const {
    return !path.empty() && !writer_checks_.is_node_local(relocations_[epoch](path));
  }

  void list_records(size_t index) {
    const Epoch& epoch = epochs_[index];
    Vector<std::pair<uint64_t, uint64_t>> devices;  // The node's number and the head's.
    const auto learn_device = [&](const FileRecord* file, Text path) {
      if (file == nullptr || file->has(kIgnored | kNameless) || !is_shared(index, path)) return;
      if (std::ranges::count(devices, file->facts.device, [](auto d) { return d.first; }) == 0)
        devices.emplace_back(file->facts.device, device_above(relocations_[index](path)));
    };
    for (const FileRecord* file : epoch.all<FileRecord>()) learn_device(file, file->head.text());
    Vector<std::pair<const FileRecord*, const NameRecord*>> names;
    for (const NameRecord* name : epoch.all<NameRecord>()) {
      names.emplace_back(epoch.find<FileRecord>(name->after), name);
      learn_device(names.back().first, name->path());
    }
    std::ranges::sort(names);

    for (const Offset offset : epoch.offsets()) {
      const RecordHead& head = epoch.head(offset);
      const Source source{ticket_of(head), index, offset};
      sources_.push_back(source);
      const auto* file = record_as<FileRecord>(head);
      if (file == nullptr || file->has(kIgnored | kNameless) ||
          (!file->is_new() && !is_shared(index, head.text())))
        continue;
      const auto device =
          std::ranges::find(devices, file->facts.device, [](auto d) { return d.first; });
      if (device == devices.end()) continue;
      NodeFile& added =
          files_.emplace_back(NodeFile{device->second, file->facts.inode, source, file});
      const auto name = std::ranges::lower_bound(names, file, {}, [](auto n) { return n.first; });
      if (!file->is_new() || name == names.end() || name->first != file) continue;
      added.name = name->second->path();
      added.named = ticket_of(name->second->head);
    }
  }

  // Returns the record of the creation that starts a file at this record, or null. Another node may
  // have opened the file in the moment between its creation and the record of that.
  static const NodeFile* find_creation(std::span<const NodeFile> rest) {
    const NodeFile& own = rest[0];
    for (const NodeFile& later : rest) {
      if (later.inode != own.inode || later.device != own.device) break;
      if (!later.record->is_new()) continue;
      const bool is_own = &later == &own || (later.name == own.record->head.text() &&
                                             later.named < own.source.ticket);
      return is_own ? &later : nullptr;
    }
    return nullptr;
  }

  // An inode number stands for another file each time that a node creates one with that number.
  void group_files() {
    std::ranges::sort(files_, {}, &NodeFile::order);
    for (size_t i = 0; i < files_.size(); i++) {
      const NodeFile& file = files_[i];
      const bool is_same_inode =
          i != 0 && files_[i - 1].inode == file.inode && files_[i - 1].device == file.device;
      const NodeFile* creation = find_creation(std::span(files_).subspan(i));
      if (!is_same_inode || (creation != nullptr && creation != merged_.back().first)) {
        const NodeFile* first = creation != nullptr ? creation : &file;
        MergedFile merged{first, file.source.ticket, creation != nullptr, first->record->flags};
        // A node goes on using its record of an inode after another node has replaced the file.
        if (is_same_inode) {
          merged.flags |= merged_.back().flags & kWritingFlags;
          merged.appended = merged_.back().appended;
          merged.activity = merged_.back().activity;
          merged.explicit_mtime = merged_.back().explicit_mtime;
        }
        merged_.push_back(std::move(merged));
      }
      merged_by_source_.emplace_back(file.source.epoch, file.source.offset, merged_.size() - 1);
      add_to(merged_.back(), file);
    }
    std::ranges::sort(merged_by_source_);
  }

  void add_to(MergedFile& merged, const NodeFile& file) const {
    const FileRecord& record = *file.record;
    merged.flags |= record.flags & kAccumulatedFlags;
    merged.appended += subtract_or_zero(record.largest_size.value(), record.facts.size);
    merged.activity = std::max(merged.activity, record.activity.value());
    if (record.has(kMtimeSet)) merged.explicit_mtime = record.explicit_mtime;
    if (record.has(kLinked) && merged.link.empty())
      merged.link = epochs_[file.source.epoch].find_link(record);
  }

  // Returns the file that `user` means by the record at `offset`. That is a later file of the same
  // inode if another node has replaced the recorded one meanwhile.
  MergedFile* find_file(const Source& user, uint64_t offset) {
    const auto found = std::ranges::lower_bound(
        merged_by_source_, std::tuple(user.epoch, static_cast<Offset>(offset), size_t{0}));
    if (found == merged_by_source_.end() || std::get<0>(*found) != user.epoch ||
        std::get<1>(*found) != offset)
      return nullptr;
    const auto recorded = merged_.begin() + std::get<2>(*found);
    const auto has_taken_over = [&](const MergedFile& later) {
      return later.first->inode == recorded->first->inode &&
             later.first->device == recorded->first->device && later.since < user.ticket;
    };
    return &*(std::partition_point(recorded + 1, merged_.end(), has_taken_over) - 1);
  }

  NewEpoch describe(const String& directory) const {
    const Epoch& first = epochs_[0];
    uint64_t size = 0;
    for (const Epoch& epoch : epochs_) size += subtract_or_zero(epoch.header().end, kFirstRecord);
    return {.directory = directory,
            .facts = {.capacity = static_cast<uint32_t>(std::min(
                          round_up(size + size / 8, kGrowthStep) + 2 * kGrowthStep, kMaxCapacity)),
                      .job = context_.origin.id,
                      .tag = 1,
                      .keeps_old_data = 1},
            .settings = {{NoteKind::kJobDirectory, first.note(NoteKind::kJobDirectory)}}};
  }

  // The undo must judge the files by when and where the job wrote them, not by this log's own
  // making. No boot id fits, since any of the nodes may have died before its log was complete.
  void adopt_history() const {
    Header& header = log_.header();
    std::memset(header.facts.boot_id, 0, sizeof header.facts.boot_id);
    for (const Epoch& epoch : epochs_) {
      header.facts.started = std::min(header.facts.started, epoch.header().facts.started);
      if (epoch.copied_at()) header.facts.inode = 0;
    }
    header.checksum = checksum_of(header.facts);
  }

  // Returns the offset of the merged record, and adds that record at its first use.
  Result<Offset> place_file(MergedFile* file) {
    if (file == nullptr || file->offset != 0) return file != nullptr ? file->offset : 0;
    const FileRecord& first = *file->first->record;
    FileRecord::Facts facts = first.facts;
    if (file->is_new) facts.size = 0;
    uint32_t flags = file->is_new ? file->flags & ~(kLinked | kToBeRecreated) : file->flags;
    // The undo may make a new directory again, and must then remove it under its new inode number.
    if (file->is_new && S_ISDIR(facts.mode)) flags |= kToBeRecreated;
    FileRecord* record = log_.append_file(facts, file->is_new ? Text() : first.head.text(), flags);
    if (record == nullptr) return 0;
    record->activity.initialize(log_.tag(), file->activity);
    record->largest_size.initialize(log_.tag(),
                                    std::min(facts.size + file->appended, TaggedWord::kLargest));
    record->explicit_mtime = file->explicit_mtime;
    file->offset = log_.offset_of(*record);
    if (!file->is_new && !file->link.empty()) CR_TRY(link_again(file->link, file->offset));
    return file->offset;
  }

  // A link cannot cross mounts, so one on another mount gets a directory beside its own.
  Status link_again(const String& link, Offset offset) const {
    const auto link_into = [&](Text directory) {
      return sys(SYS_linkat, AT_FDCWD, link.c_str(), AT_FDCWD,
                 cat(directory, '/', link_name(offset).text()).c_str(), 0);
    };
    long result = link_into(log_.directory());
    if (result == -EXDEV) {
      const String directory = cat(directory_name(directory_name(link)), kLinkDirectoryPrefix,
                                   base_name(log_.directory()));
      sys(SYS_mkdirat, AT_FDCWD, directory.c_str(), S_IRWXU);
      log_.add_note(NoteKind::kLinkDirectory, directory);
      result = link_into(directory);
    }
    return check(result, "cannot link ", quote(link), " into ", quote(log_.directory()));
  }

  // A file that was made after the checkpoint is not brought back or renamed back, whichever node
  // has made it. A directory is, since older files may have moved through it.
  static bool is_undone_by_removal(const MergedFile* file) {
    return file != nullptr && file->is_new && !S_ISDIR(file->first->record->facts.mode);
  }

  Status copy_name(const Source& source, const NameRecord& name) {
    if (!is_shared(source.epoch, name.path())) return {};
    MergedFile* old_file = find_file(source, name.facts.before);
    CR_ASSIGN(const Offset before, place_file(is_undone_by_removal(old_file) ? nullptr : old_file));
    CR_ASSIGN(const Offset after, place_file(find_file(source, name.after)));
    if (NameRecord* copy = log_.append<NameRecord>({0, before}, name.path(), name.link_target())) {
      copy->after = after;
      copy->calls_open = name.calls_open.load();
    }
    return {};
  }

  Status copy_rename(const Source& source, const RenameRecord& rename) {
    MergedFile* moved = find_file(source, rename.facts.file);
    if ((!is_shared(source.epoch, rename.from()) && !is_shared(source.epoch, rename.to())) ||
        (is_undone_by_removal(moved) && rename.facts.exchanged == 0))
      return {};
    RenameRecord::Facts facts = rename.facts;
    CR_ASSIGN(facts.file, place_file(moved));
    CR_ASSIGN(facts.exchanged, place_file(find_file(source, rename.facts.exchanged)));
    if (auto* copy = log_.append<RenameRecord>(facts, rename.from(), rename.to()))
      copy->state = rename.state.load();
    return {};
  }

  // A node that came to the file later may have copied bytes beyond its size at the checkpoint.
  // The checksum of the shortened copy stays wrong if that of the source is.
  Status copy_blocks(const Source& user, const BlocksRecord::Facts& blocks) {
    MergedFile* file = find_file(user, blocks.file);
    if (file == nullptr || file->is_new) return {};
    const uint64_t end = std::min(blocks.range.end, file->first->record->facts.size);
    if (end <= blocks.range.start) return {};
    BlocksRecord::Facts copy{
        .range = {blocks.range.start, end}, .position = data_size_, .checksum = blocks.checksum};
    CR_ASSIGN(copy.file, place_file(file));
    const String path = cat(epochs_[user.epoch].directory(), '/', kDataName);
    const Fd source = open_file(path, O_RDONLY | O_NONBLOCK).value_or({});
    Bytes chunk;
    for (uint64_t at = blocks.range.start; at < blocks.range.end; at += kChunkSize) {
      chunk.assign(std::min(kChunkSize, blocks.range.end - at), 0);
      ignore(read_at(source.get(), chunk, blocks.position + at - blocks.range.start, path));
      copy.checksum -= checksum_of_chunk(chunk, at);
      chunk.resize(std::min<uint64_t>(chunk.size(), subtract_or_zero(end, at)));
      if (std::ranges::all_of(chunk, [](uint8_t byte) { return byte == 0; })) continue;
      copy.checksum += checksum_of_chunk(chunk, at);
      CR_TRY(write_at(data_.get(), chunk, data_size_ + at - blocks.range.start, log_.directory()));
    }
    data_size_ += round_up(copy.range.size(), kChunkSize);
    log_.append<BlocksRecord>(copy);
    return {};
  }

  Status copy_record(const Source& source) {
    const RecordHead& head = epochs_[source.epoch].head(source.offset);
    if (head.type == RecordType::kFile) return place_file(find_file(source, source.offset));
    if (const auto* name = record_as<NameRecord>(head)) return copy_name(source, *name);
    if (const auto* move = record_as<RenameRecord>(head)) return copy_rename(source, *move);
    const auto* blocks = record_as<BlocksRecord>(head);
    return blocks != nullptr ? copy_blocks(source, blocks->facts) : Status();
  }

  Vector<Epoch> epochs_;
  Vector<Relocation> relocations_;
  const JobContext& context_;
  const WriterChecks& writer_checks_;
  Vector<Source> sources_;
  Vector<NodeFile> files_;
  Vector<MergedFile> merged_;
  // For each node's record of a file, its epoch, its offset and its index in `merged_`. Sorted.
  Vector<std::tuple<size_t, Offset, size_t>> merged_by_source_;
  Log log_;
  Fd data_;
  uint64_t data_size_ = 0;
};

}  // namespace

Result<Epoch> merge_epochs(const String& directory, std::span<const String> sources,
                           const RestoreContext& restore_context,
                           const WriterChecks& writer_checks) {
  // Only the last step of a merge clears the boot id.
  Result<Epoch> earlier = Epoch::read(directory);
  if (earlier.ok() && earlier->header().facts.boot_id[0] == '\0') return earlier;
  Vector<Epoch> epochs;
  for (const String& source : sources) {
    CR_ASSIGN(Epoch epoch, Epoch::read(source));
    epochs.push_back(std::move(epoch));
  }
  CR_TRY(EpochMerger(std::move(epochs), restore_context.context, writer_checks).write(directory));
  return Epoch::read(directory);
}

}  // namespace cr
