#include "ckpt/image/read/reader.h"

#include <cstring>
#include <numeric>

#include "ckpt/image/format/block_pages.h"
#include "ckpt/image/read/page_origins.h"
#include "ckpt/image/read/prefault.h"
#include "ckpt/image/read/unpacker.h"
#include "ckpt/proc/memory_limits.h"
#include "ckpt/sys/pages.h"

namespace cr {

using namespace storage;

namespace {

// The blocks of one content that begin within one huge page of its destination.
struct LoadTask {
  const ContentEntry* content;
  std::span<const Block> blocks;
  const Destination* destination;
  bool follows_a_block;  // The content has an earlier block, which may reach into this huge page.
  uint64_t bytes = 0;
};

// The tasks that a worker takes at once. Grouping lets it read many small mappings with few system
// calls.
struct TaskGroup {
  std::span<const LoadTask> tasks;
  uint64_t bytes = 0;
};

// Asks the kernel for all of the group's bytes at once. The kernel's own read-ahead is confused by
// threads that take turns, and a network file system is slow unless many requests are under way.
// The kernel reads no more than its read-ahead size for one call, which is often 128 KiB.
void start_reading(int fd, const TaskGroup& group) {
  Range run;
  const auto request = [&] {
    if (!run.empty()) sys(SYS_fadvise64, fd, run.start, run.size(), POSIX_FADV_WILLNEED);
  };
  for (const LoadTask& task : group.tasks) {
    for (const Block& block : task.blocks) {
      if (block.position != run.end || run.size() + block.stored_size > kLargeBlockSize) {
        request();
        run.start = block.position;
      }
      run.end = block.position + block.stored_size;
    }
  }
  request();
}

// The workers' buffers must fit under the memory limit beside the memory that the workers load.
uint64_t memory_for_workers(uint64_t bytes_to_load) {
  const uint64_t usual = Workload().most_memory;
  if (bytes_to_load < usual / 4) return usual;
  const uint64_t room = room_before_kill(MemoryGroup::list_own(), {});
  const uint64_t page_tables = bytes_to_load / (kPageSize / sizeof(uint64_t));
  return std::min(usual, subtract_or_zero(room, bytes_to_load + page_tables) / 2);
}

// Divides the blocks of some contents into tasks, and runs the tasks on worker threads.
class LoadPlan {
 public:
  void add(const Index& index, size_t entry, const Destination* destination = nullptr) {
    const ContentEntry& content = index.contents[entry];
    const uint64_t base = destination != nullptr ? address_of(destination->memory) : 0;
    uint64_t current = UINT64_MAX;
    for (const Block& block : index.blocks_of(entry)) {
      if (destination != nullptr && missing_pages(content, block, *destination) == 0) {
        current = UINT64_MAX;
        continue;
      }
      const uint64_t huge_page = (base + window_of(content, block.number).start) / kHugePageSize;
      if (huge_page != current) {
        tasks_.push_back(
            {&content,
             {&block, 1},
             destination,
             current != UINT64_MAX && destination != nullptr && destination->origins == nullptr});
        current = huge_page;
      } else {
        tasks_.back().blocks = {tasks_.back().blocks.data(), &block + 1};
      }
      const uint64_t size = data_size(content, block);
      tasks_.back().bytes += size;
      bytes_ += size;
    }
  }

  uint64_t bytes() const { return bytes_; }

  Status run(const ImageReader& image, const Index& index, const SimdOps& simd, Text activity,
             uint64_t bytes_to_load,
             FunctionRef<WorkerError(Unpacker&, const LoadTask&)> work) const {
    const Vector<TaskGroup> groups = group_tasks();
    const StoredFile file(image.fd(), index.blocks, bytes_);
    const bool waits_for_reads =
        bytes_ > kLargeBlockSize && (file.direct.valid() || !is_mostly_cached(image.fd()));
    const Workload load{activity,
                        image.path(),
                        groups.size(),
                        bytes_,
                        Unpacker::workspace_size(file),
                        waits_for_reads ? kThreadsWaitingForDisk : 0,
                        memory_for_workers(bytes_to_load),
                        file.direct.valid()};
    return run_workers(load, [&](Worker& worker) -> WorkerError {
      Unpacker unpacker(file, simd, worker.memory());
      while (const auto number = worker.take_task()) {
        const TaskGroup& group = groups[*number];
        if (waits_for_reads && !file.direct.valid()) start_reading(file.fd, group);
        unpacker.read_ahead_to(group.tasks.back().blocks.back());
        for (const LoadTask& task : group.tasks) {
          if (const WorkerError error = work(unpacker, task)) return error;
        }
        worker.count_progress(group.bytes);
      }
      return {};
    });
  }

 private:
  Vector<TaskGroup> group_tasks() const {
    Vector<TaskGroup> groups;
    for (const LoadTask& task : tasks_) {
      const bool joins = !groups.empty() && groups.back().bytes + task.bytes <= kHugePageSize &&
                         &groups.back().tasks.back().blocks.back() + 1 == task.blocks.data();
      if (!joins) groups.push_back({{&task, size_t{0}}});
      groups.back().tasks = {groups.back().tasks.data(), &task + 1};
      groups.back().bytes += task.bytes;
    }
    return groups;
  }

  Vector<LoadTask> tasks_;
  uint64_t bytes_ = 0;
};

// Calls `take` with each maximal range of offsets that holds data.
void for_each_extent(const ContentEntry& content, std::span<const Block> blocks,
                     FunctionRef<void(Range)> take) {
  Range extent;
  for (const Block& block : blocks) {
    const Range window = window_of(content, block.number);
    for (PageMask pages = block.pages; pages != 0;) {
      const Range run = take_run(pages, window.size());
      if (window.start + run.start != extent.end) {
        if (!extent.empty()) take(extent);
        extent.start = window.start + run.start;
      }
      extent.end = window.start + run.end;
    }
  }
  if (!extent.empty()) take(extent);
}

void prefault_huge_page_of(const LoadTask& task, Prefaulter& prefaulter) {
  const uint64_t base = address_of(task.destination->memory);
  const uint64_t start =
      round_down(base + window_of(*task.content, task.blocks[0].number).start, kHugePageSize);
  const size_t earlier = task.follows_a_block ? 1 : 0;
  const std::span<const Block> blocks(task.blocks.data() - earlier, task.blocks.size() + earlier);
  for_each_extent(*task.content, blocks, [&](Range extent) {
    const Range part{std::max(base + extent.start, start),
                     std::min(base + extent.end, start + kHugePageSize)};
    if (!part.empty()) prefaulter.prefault(part, task.destination->may_use_huge_pages);
  });
}

WorkerError load_task(const LoadTask& task, Unpacker& unpacker, Prefaulter& prefaulter) {
  const Destination& into = *task.destination;
  const bool is_fresh = are_all_fresh(*task.content, task.blocks, into);
  if (is_fresh) {
    prefault_huge_page_of(task, prefaulter);
    if (const WorkerError error = unpacker.unpack_into(*task.content, task.blocks, into.memory))
      return error;
  }
  for (const Block& block : task.blocks) {
    if (!is_fresh) {
      if (const WorkerError error = load_missing_pages(unpacker, *task.content, block, into))
        return error;
    }
    if (into.updates_origins) update_origins(*task.content, block, into);
  }
  return {};
}

std::span<const Block> blocks_within(const ContentEntry& content, std::span<const Block> blocks,
                                     Range offsets) {
  const auto first = std::partition_point(blocks.begin(), blocks.end(), [&](const Block& block) {
    return window_of(content, block.number).end <= offsets.start;
  });
  return {first, std::partition_point(first, blocks.end(), [&](const Block& block) {
            return window_of(content, block.number).start < offsets.end;
          })};
}

Result<Fd> open_regular_file(const String& path) {
  // Opening a device can have effects, and opening a FIFO can block.
  CR_ASSIGN(const FileStatus status, status_of(path));
  if (!S_ISREG(status.st_mode)) {
    return failure(quote(path), " is not a ckpt image: it is ",
                   S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  return open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

}  // namespace

ImageReader::ImageReader(Fd file, const String& path)
    : path_(path), file_(std::move(file)), simd_(simd_ops_for_this_cpu()) {}

Result<ImageReader> ImageReader::open(const String& path) {
  CR_ASSIGN(Fd file, open_regular_file(path));
  ImageReader image(std::move(file), path);
  CR_ASSIGN(const Header header, read_header(image.fd(), path, image.simd_));
  Status read = image.read_tables(header);
  // Report an unknown feature first, because it may be the reason why the tables seem invalid.
  if (const FeatureSet unknown = header.required_features & ~known_features(); unknown != 0) {
    return unknown_features(path, unknown, image.record());
  }
  CR_TRY(std::move(read));
  return image;
}

Result<ImageReader> ImageReader::from_descriptor(Fd file, const String& path,
                                                 const Header& header) {
  ImageReader image(std::move(file), path);
  CR_TRY(image.read_tables(header));
  return image;
}

ImageReader ImageReader::none(const String& path) {
  ImageReader image(Fd(), path);
  image.forget_contents();
  return image;
}

Status ImageReader::verify_stored_bytes() const {
  Vector<ContentId> all(content_count());
  std::iota(all.begin(), all.end(), 1);
  return verify(all);
}

Status ImageReader::read_tables(const Header& header) {
  CR_ASSIGN(index_, read_index(fd(), path_, header, simd_));
  CR_ASSIGN(record_, read_whole_entry(content_count()));
  return {};
}

Status ImageReader::require(ContentId content) const {
  if (has(content)) return {};
  return damaged_image(path_, cat("it refers to content ", content, ", which it does not have"));
}

ContentInfo ImageReader::info(ContentId content) const {
  if (!has(content)) return {};
  const ContentEntry& entry = index_.contents[content - 1];
  ContentInfo info{.size = entry.size};
  for (const Block& block : index_.blocks_of(content - 1)) {
    info.data_bytes += data_size(entry, block);
    info.stored_bytes += block.size_unpatched();
  }
  return info;
}

Vector<Range> ImageReader::extents(ContentId content) const {
  Vector<Range> extents;
  if (!has(content)) return extents;
  for_each_extent(index_.contents[content - 1], index_.blocks_of(content - 1),
                  [&](Range extent) { extents.push_back(extent); });
  return extents;
}

bool ImageReader::fills(ContentId content, Range offsets) const {
  if (!has(content)) return false;
  const ContentEntry& entry = index_.contents[content - 1];
  const std::span<const Block> blocks = index_.blocks_of(content - 1);
  return entry.size == offsets.end &&
         (blocks.empty() || window_of(entry, blocks[0].number).start +
                                    std::countr_zero(blocks[0].pages) * kPageSize >=
                                offsets.start);
}

Status ImageReader::load(std::span<const Destination> destinations) const {
  LoadPlan tasks;
  for (const Destination& destination : destinations) {
    CR_TRY(require(destination.content));
    tasks.add(index_, destination.content - 1, &destination);
  }
  if (tasks.bytes() == 0) return {};
  Prefaulter prefaulter(tasks.bytes());
  return tasks.run(*this, index_, simd_, "loading", tasks.bytes(),
                   [&](Unpacker& unpacker, const LoadTask& task) {
                     return load_task(task, unpacker, prefaulter);
                   });
}

Status ImageReader::verify(std::span<const ContentId> contents) const {
  LoadPlan tasks;
  for (ContentId content : contents) {
    CR_TRY(require(content));
    tasks.add(index_, content - 1);
  }
  return tasks.run(
      *this, index_, simd_, "checking", 0,
      [](Unpacker& unpacker, const LoadTask& task) { return unpacker.check(task.blocks); });
}

Status ImageReader::verify_all() const {
  LoadPlan tasks;
  for (size_t entry = 0; entry < content_count(); entry++) tasks.add(index_, entry);
  return tasks.run(
      *this, index_, simd_, "checking", 0, [](Unpacker& unpacker, const LoadTask& task) {
        return unpacker.unpack_each(*task.content, task.blocks, [](uint64_t, ByteView) {});
      });
}

bool ImageReader::matches(ContentId content, int fd, uint64_t offset) const {
  if (!has(content)) return false;
  const ContentEntry& entry = index_.contents[content - 1];
  std::span<const Block> blocks = index_.blocks_of(content - 1);
  // The file is read into a buffer, which costs less than mapping and unmapping its pages.
  Bytes buffer(std::min<uint64_t>(entry.block_size, entry.size));
  for (uint64_t start = 0; start < entry.size; start += entry.block_size) {
    const std::span window(buffer.data(), std::min(buffer.size(), entry.size - start));
    const Result<size_t> got = read_at(fd, window, offset + start, path_);
    if (!got.ok()) return false;
    memset(window.data() + *got, 0, window.size() - *got);
    const bool has_block = !blocks.empty() && window_of(entry, blocks[0].number).start == start;
    const PageMask pages = has_block ? blocks[0].pages : 0;
    if (nonzero_pages(window, pages_of({0, window.size()}) & ~pages) != 0) return false;
    if (!has_block) continue;
    const ByteView data = gather(window, pages, window.data());
    if (simd_.hash(data.data(), data.size()) != blocks[0].hash) return false;
    blocks = blocks.subspan(1);
  }
  return true;
}

Status ImageReader::read_entry(size_t entry, uint64_t offset, std::span<uint8_t> into) const {
  const ContentEntry& content = index_.contents[entry];
  const Range wanted{offset, offset + into.size()};
  if (!Range{0, content.size}.contains(wanted)) {
    return damaged_image(path_, cat("it refers to bytes beyond the end of content ", entry + 1));
  }
  if (into.empty()) return {};
  memset(into.data(), 0, into.size());
  const StoredFile file(fd());
  CR_ASSIGN(const Pages workspace, Pages::map(Unpacker::workspace_size(file)));
  const auto copy_overlap = [&](uint64_t start, ByteView data) {
    const Range part{std::max(start, wanted.start), std::min(start + data.size(), wanted.end)};
    if (!part.empty()) memcpy(&into[part.start - offset], &data[part.start - start], part.size());
  };
  const auto blocks = blocks_within(content, index_.blocks_of(entry), wanted);
  Unpacker unpacker(file, simd_, workspace.bytes());
  return to_status(unpacker.unpack_each(content, blocks, copy_overlap), path_);
}

Result<Bytes> ImageReader::read_whole_entry(size_t entry) const {
  const uint64_t size = index_.contents[entry].size;
  if (size > kMaxWholeRead) {
    return damaged_image(path_, cat("content ", entry + 1, " is beyond the limit for its kind"));
  }
  CR_TRY(check_can_allocate(size, path_));
  Bytes bytes(size);
  CR_TRY(read_entry(entry, 0, bytes));
  return bytes;
}

Status ImageReader::read(ContentId content, uint64_t offset, std::span<uint8_t> into) const {
  CR_TRY(require(content));
  return read_entry(content - 1, offset, into);
}

Result<Bytes> ImageReader::read_all(ContentId content) const {
  CR_TRY(require(content));
  return read_whole_entry(content - 1);
}

Status ImageReader::copy_to(ContentId content, int fd, uint64_t offset, Text name) const {
  CR_TRY(require(content));
  const StoredFile file(file_.get());
  CR_ASSIGN(const Pages workspace, Pages::map(Unpacker::workspace_size(file)));
  Unpacker unpacker(file, simd_, workspace.bytes());
  Status written;
  const auto write = [&](uint64_t start, ByteView data) {
    if (written.ok()) written = write_at(fd, data, offset + start, name);
  };
  for (const Block& block : index_.blocks_of(content - 1)) {
    CR_TRY(
        to_status(unpacker.unpack_each(index_.contents[content - 1], {&block, 1}, write), path_));
    if (!written.ok()) break;
  }
  return written;
}

}  // namespace cr
