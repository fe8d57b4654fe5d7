#include "ckpt/state/paths/ownership.h"

#include <algorithm>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/image_file.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/image/read/reader.h"
#include "ckpt/journal/format.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

constexpr Text kDisplaced = ".displaced";
constexpr Text kJournal = ".journal";
// The files that ckpt keeps beside an image have the image's name with a prefix and a suffix.
constexpr struct {
  Text prefix, suffix;
} kImageSideFiles[] = {{"", ".partial"}, {"", kDisplaced}, {"", kPartsSuffix}, {".", ".lock"},
                       {".", ".claim"},  {".", ".done"},   {".", kJournal}};

bool any_covers(std::span<const Glob> globs, Text path) {
  return std::ranges::any_of(globs, [&](const Glob& glob) { return glob.covers(path); });
}

// Other programs name their files *.ckpt too, so this checks the content.
bool is_some_image(const String& path, const FileStatus& status) {
  return S_ISREG(status.st_mode) &&
         storage::parse_kept_image_path(path).newest.ends_with(".ckpt") &&
         ImageReader::open(path).ok();
}

}  // namespace

Ownership::Ownership(const JobContext& context, std::span<const String> own, Text other_image) {
  for (const String& pattern : own) own_.emplace_back(pattern, context.directory);
  for (const String& pattern : context.settings.shared) {
    shared_.emplace_back(pattern, context.directory);
  }
  for (const Text image : {Text(context.head_image()), other_image}) {
    if (image.empty()) continue;
    const String path = absolute_path(image).value_or({});
    images_.push_back(join_path(real_path(directory_name(path)), base_name(path)));
    images_.push_back(real_path(path));
    images_.push_back(storage::temporary_name(images_.back()));
    for (uint32_t age = 1; age < context.settings.keep; age++)
      images_.push_back(storage::kept_image_path(real_path(path), age));
  }
}

bool Ownership::is_ckpt_file(Text path) const {
  const Text directory = directory_name(path);
  for (const auto& [prefix, suffix] : kImageSideFiles) {
    Text name = base_name(path);
    if (!name.ends_with(suffix)) continue;
    name.remove_suffix(suffix.size());
    if (!name.starts_with(prefix)) continue;
    const String image = join_path(directory, name.substr(prefix.size()));
    // Other jobs, such as the tasks of an array, may keep their images in the same directory.
    if (image.ends_with(".ckpt") || std::ranges::count(images_, image) != 0) return true;
  }
  const Text above = directory_name(directory);
  const size_t parts = path.rfind(cat(kPartsSuffix, '/'));
  if (parts != Text::npos && is_ckpt_file(path.substr(0, parts + kPartsSuffix.size()))) return true;
  return std::ranges::count(images_, path) != 0 || base_name(path) == kRecordsDirectory ||
         base_name(directory) == kRecordsDirectory ||
         path.find(journal::kLinkDirectoryPrefix) != Text::npos ||
         ((directory.ends_with(kDisplaced) || directory.ends_with(kJournal)) &&
          is_ckpt_file(directory)) ||
         (above.ends_with(kJournal) && is_ckpt_file(above));
}

bool Ownership::excludes(Text path) const {
  return is_ckpt_file(path) || any_covers(shared_, path);
}

bool Ownership::names(Text path) const { return any_covers(own_, path) && !excludes(path); }

bool Ownership::names_exactly(Text path) const {
  return std::ranges::any_of(own_, [&](const Glob& glob) { return glob.names_exactly(path); });
}

Vector<Ownership::Entry> Ownership::list_named(Status& list_error) const {
  Vector<Entry> entries;
  const auto found = [&](const String& path, const FileStatus& status) {
    if (!excludes(path) && !is_some_image(path, status)) entries.push_back({path, status});
  };
  const auto unreadable = [&](const String& path, const Error& error) {
    if (!excludes(path))
      list_error = failure(error.message, ", or take it out of --own with --shared");
  };
  for (const Glob& glob : own_) glob.visit_all({found, unreadable});
  std::ranges::sort(entries, {}, &Entry::path);
  const auto same_path = [](const Entry& a, const Entry& b) { return a.path == b.path; };
  entries.erase(std::unique(entries.begin(), entries.end(), same_path), entries.end());
  return entries;
}

String displaced_directory(const String& image) { return cat(image, kDisplaced); }

}  // namespace cr
