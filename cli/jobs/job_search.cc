#include "cli/jobs/job_search.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/job/claim.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

constexpr Text kImageSuffix = ".ckpt";

// The name without `prefix` and `suffix`, or empty text if it lacks one.
Text between(Text name, Text prefix, Text suffix) {
  if (name.size() <= prefix.size() + suffix.size() || !name.starts_with(prefix) ||
      !name.ends_with(suffix))
    return {};
  return name.substr(prefix.size(), name.size() - prefix.size() - suffix.size());
}

String path_in(Text directory, Text name) {
  return directory == "." ? String(name) : join_path(directory, name);
}

class JobSearch {
 public:
  explicit JobSearch(SearchDepth depth) : depth_(depth) {}

  void add(String path) {
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
    const Result<FileStatus> status = status_of(path);
    if (status.ok() && S_ISDIR(status->st_mode)) return add_tree(path);
    const String image = follow_symlinks(path);
    // `ckpt status *` names the older images and the results too.
    const storage::KeptImageName kept = storage::parse_kept_image_path(image);
    if (kept.age != 0 && kept.age < read_job_record(record_path_of(kept.newest)).value_or({}).keep)
      return add(kept.newest);
    if (add_image(image, image.ends_with(kImageSuffix))) return;
    if (!status.ok()) return report(status.error());
    log_warning(quote(path), " is not an image");
  }

  FoundJobs finish() {
    if (others_ != 0) log_warning("left out ", others_, " of other users' jobs");
    // The task comes before the image's name, whose hash would scatter the tasks of an array.
    std::ranges::sort(found_.jobs, [](const JobStatus& a, const JobStatus& b) {
      const Text first = directory_name(a.image), second = directory_name(b.image);
      if (first != second) return strverscmp(String(first).c_str(), String(second).c_str()) < 0;
      const int order = strverscmp(a.record.task.c_str(), b.record.task.c_str());
      return (order != 0 ? order : strverscmp(a.image.c_str(), b.image.c_str())) < 0;
    });
    return std::move(found_);
  }

 private:
  using TracesByName = std::map<String, JobTraces, std::less<>>;

  void report(const Error& error) {
    log_error(error);
    found_.is_complete = false;
  }

  static uint64_t identity_of(const String& directory) {
    const FileStatus status = status_of(directory).value_or({});
    return status.st_ino ^ status.st_dev << 48;
  }

  bool add_job(JobTraces traces, uint64_t directory) {
    const std::pair key(directory, String(base_name(traces.image)));
    if (seen_.contains(key)) return true;
    if (traces.has_image && !traces.record && access(traces.image.c_str(), R_OK) != 0 &&
        errno == EACCES && status_of(traces.image).value_or({}).st_uid != geteuid()) {
      if (!others_records_.contains(record_path_of(traces.image))) others_++;
      return true;
    }
    std::optional<JobStatus> status = find_status(std::move(traces));
    if (!status) return false;
    seen_.insert(key);
    found_.jobs.push_back(std::move(*status));
    return true;
  }

  std::optional<JobRecord> read_record(const String& path) {
    Result<JobRecord> record = read_job_record(path);
    if (record.ok()) return std::move(*record);
    if (record.error().code == EACCES) {
      others_ += others_records_.insert(path).second ? 1 : 0;
    } else if (record.error().code != ENOENT) {
      log_warning(record.error().message, "; the job's next run replaces it, or you can remove it");
    }
    return std::nullopt;
  }

  bool add_image(const String& image, bool is_named) {
    return add_job({image, read_record(record_path_of(image)), true, true, is_named},
                   identity_of(String(directory_name(image))));
  }

  void add_records(const String& directory, TracesByName& traces) {
    const String records = join_path(directory, kRecordsDirectory);
    const Result<Vector<String>> names = list_directory(records);
    if (!names.ok()) return report(names.error());
    found_.records_directories.push_back(path_in(directory, kRecordsDirectory));
    for (const String& name : *names) {
      if (!name.ends_with(kRecordSuffix)) continue;
      if (std::optional<JobRecord> record = read_record(join_path(records, name))) {
        JobTraces& job = traces[record->image_name];
        job.record = std::move(record);
      }
    }
  }

  void add_entry(const String& directory, const String& name,
                 const std::filesystem::directory_entry& entry, TracesByName& traces) {
    std::error_code error;
    const bool is_link = entry.is_symlink(error);
    if (const auto job = traces.find(name); job != traces.end()) {
      job->second.has_image = true;
    } else if (is_link && name.ends_with(kImageSuffix)) {
      links_.push_back(path_in(directory, name));
    } else if (!is_link && name.ends_with(kImageSuffix) && entry.is_regular_file(error)) {
      traces[name].has_image = true;
    } else if (!is_link && depth_ == SearchDepth::kTree && !name.starts_with('.') &&
               !name.ends_with(".displaced") && !name.ends_with(".ckpt.parts") &&
               entry.is_directory(error)) {
      unvisited_.push_back(path_in(directory, name));
    }
  }

  static void note_sidecar(const String& name, TracesByName& traces) {
    for (const Text image : {between(name, ".", ".lock"), between(name, ".", ".journal"),
                             between(name, ".", ".done"), between(name, "", ".displaced")}) {
      if (!image.ends_with(kImageSuffix) && !traces.contains(image)) continue;
      JobTraces& job = traces[String(image)];
      job.is_named = true;
      job.has_lock |= name.ends_with(".lock");
    }
  }

  Status add_directory(const String& directory) {
    TracesByName traces;
    if (status_of(join_path(directory, kRecordsDirectory)).ok()) add_records(directory, traces);
    Vector<String> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory.c_str(), error), end;
         !error && entry != end; entry.increment(error)) {
      names.emplace_back(base_name(entry->path().native()));
      add_entry(directory, names.back(), *entry, traces);
    }
    CR_TRY(check(-error.value(), "cannot list ", quote(directory)));
    for (const String& name : names) note_sidecar(name, traces);
    const uint64_t identity = identity_of(directory);
    for (auto& [name, job] : traces) {
      const String image = job.image = path_in(directory, name);
      if (!add_job(std::move(job), identity) && !status_of(image, AT_SYMLINK_NOFOLLOW).ok())
        found_.former_images.push_back(image);
    }
    return {};
  }

  void add_tree(const String& top) {
    if (const Status added = add_directory(top); !added.ok()) report(added.error());
    while (!unvisited_.empty()) {
      const String directory = std::move(unvisited_.back());
      unvisited_.pop_back();
      const Status added = add_directory(directory);
      // Jobs delete their directories, and other users close theirs.
      if (!added.ok() && added.error().code != ENOENT && added.error().code != EACCES)
        report(added.error());
    }
    for (const String& link : std::exchange(links_, {})) add_image(follow_symlinks(link), false);
  }

  SearchDepth depth_;
  FoundJobs found_;
  Vector<String> unvisited_;
  Vector<String> links_;
  std::set<std::pair<uint64_t, String>> seen_;
  std::set<String> others_records_;
  size_t others_ = 0;
};

}  // namespace

FoundJobs find_jobs(const std::vector<std::string>& paths, SearchDepth depth) {
  JobSearch search(depth);
  for (const std::string& path : paths) search.add(String(path));
  if (paths.empty()) search.add(".");
  return search.finish();
}

}  // namespace cr
