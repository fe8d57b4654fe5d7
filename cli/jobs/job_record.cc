#include "cli/jobs/job_record.h"

#include <unistd.h>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/journal/log.h"
#include "ckpt/record/encoding.h"

namespace cr {
namespace {

// The file holds this, the encoded record, and the record's hash in eight bytes.
constexpr Text kMagic = "ckpt job record\n";
constexpr uint64_t kLargestRecord = kMiB;
constexpr Text kGitRules = ".gitignore";

String seal(Text record) {
  const uint64_t hash = journal::hash_bytes(bytes_of(record), 0);
  return cat(kMagic, record, Text(reinterpret_cast<const char*>(&hash), sizeof hash));
}

bool is_valid(const JobRecord& record) {
  return record.state <= JobState::kFinished && !record.image_name.empty() &&
         record.image_name.find('/') == String::npos && record.keep <= storage::kMaxKeptImages;
}

String path_among_records(const String& image, Text suffix) {
  return sidecar_path(cat(records_directory_of(image), '/', base_name(follow_symlinks(image))),
                      suffix);
}

Status write_new_file(const String& path, Text content, Durability durability) {
  unlink(path.c_str());
  CR_ASSIGN(Fd file, open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
  fchmod(file.get(), 0600);  // The umask may have removed the owner's bits.
  long result = journal::write_within_limit(file.get(), bytes_of(content), 0);
  if (result >= 0 && durability == Durability::kSynced) result = sys_retry(SYS_fsync, file.get());
  if (result >= 0) result = file.close();
  if (result < 0) unlink(path.c_str());
  return check(result, "cannot write ", quote(path));
}

}  // namespace

String record_path_of(const String& image) {
  return path_among_records(image, kRecordSuffix.substr(1));
}

String trial_directory_of(const String& image) { return path_among_records(image, "try"); }

String displaced_by_trials(const String& records_directory) {
  return cat(records_directory, "/displaced-by-trials-", geteuid());
}

Result<JobRecord> read_job_record(const String& path) {
  CR_ASSIGN(const Fd file, open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  CR_ASSIGN(const FileStatus status, status_of(file.get()));
  if (status.st_uid != geteuid() && geteuid() != 0)
    return system_failure(-EACCES, quote(path), " belongs to another user");
  Bytes bytes(std::min<uint64_t>(status.st_size, kLargestRecord));
  CR_TRY(check(read_exactly(file.get(), bytes, 0), "cannot read ", quote(path)));
  const Text content = text_of(bytes);
  const size_t overhead = kMagic.size() + sizeof(uint64_t);
  if (content.size() >= overhead) {
    const Text encoded = content.substr(kMagic.size(), content.size() - overhead);
    Result<JobRecord> record = decode<JobRecord>(bytes_of(encoded));
    if (seal(encoded) == content && record.ok() && is_valid(*record)) return record;
  }
  return failure("the job record ", quote(path), " is damaged");
}

Status make_records_directory(const String& directory) {
  if (mkdir(directory.c_str(), S_IRWXU) != 0)
    return check(errno == EEXIST ? 0 : -errno, "cannot create ", quote(directory));
  // Whoever may put an image into the parent must be able to put its record here.
  const mode_t mode = status_of(cat(directory, "/..")).value_or({}).st_mode;
  chmod(directory.c_str(), (mode & ALLPERMS) | S_IRWXU);
  ignore(write_new_file(cat(directory, '/', kGitRules), "*\n", Durability::kCached));
  return {};
}

Status write_job_record(const String& image, const JobRecord& record, Durability durability) {
  const String directory = records_directory_of(image);
  const String temporary = path_among_records(image, "new");
  const String content = seal(text_of(encode(record)));
  Status written = write_new_file(temporary, content, durability);
  if (!written.ok() && written.error().code == ENOENT) {
    CR_TRY(make_records_directory(directory));
    written = write_new_file(temporary, content, durability);
  }
  CR_TRY(std::move(written));
  const String path = record_path_of(image);
  if (rename(temporary.c_str(), path.c_str()) != 0) {
    const Error error = system_failure(-errno, "cannot replace ", quote(path));
    unlink(temporary.c_str());
    return error;
  }
  if (durability == Durability::kSynced)
    sys(SYS_fsync, open_file(directory, O_RDONLY | O_DIRECTORY).value_or({}).get());
  return {};
}

void remove_records_directory_if_unused(const String& directory) {
  const Result<Vector<String>> names = list_directory(directory);
  if (!names.ok() || std::ranges::any_of(*names, [](Text name) { return name != kGitRules; }))
    return;
  unlink(cat(directory, '/', kGitRules).c_str());
  rmdir(directory.c_str());
}

}  // namespace cr
