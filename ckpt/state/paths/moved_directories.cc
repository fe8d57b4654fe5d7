#include "ckpt/state/paths/moved_directories.h"

#include <unistd.h>

#include <algorithm>

#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

bool is_our_link(const String& path) {
  return read_link(path).value_or({}).ends_with(kLinkTargetSuffix);
}

bool is_sticky_directory(const String& directory) {
  return (status_of(directory).value_or({}).st_mode & S_ISVTX) != 0;
}

bool is_writable_directory(const String& path) {
  return sys(SYS_access, cat(path, "/.").c_str(), W_OK | X_OK) == 0;
}

// Returns the resolved $TMPDIR, or an empty string unless it is a writable directory.
String temporary_directory_in(Environment environment) {
  const String given(find_variable(environment, "TMPDIR").value_or(""));
  return given.starts_with('/') && is_writable_directory(given) ? real_path(given) : String();
}

String private_name(const JobContext& context) { return cat("ckpt-", Hex{context.origin.id}); }

Status make_link(const String& path, const String& directory) {
  const String target = cat(directory, kLinkTargetSuffix);
  const bool is_mine = status_of(path, AT_SYMLINK_NOFOLLOW).value_or({}).st_uid == sys(SYS_geteuid);
  if (is_mine && read_link(path).value_or({}) == target) return {};
  if (is_our_link(path)) sys(SYS_unlinkat, AT_FDCWD, path.c_str(), 0);
  if (!is_our_link(path) && real_path(path) == directory) return {};
  CR_TRY(make_directories(directory_name(path)));
  // Check the user's real permission. In its user namespace a restart could make the link anyway,
  // but then nothing could remove it afterwards.
  long made = sys(SYS_access, String(directory_name(path)).c_str(), W_OK);
  if (made == 0) made = sys(SYS_symlinkat, target.c_str(), AT_FDCWD, path.c_str());
  return made == -EEXIST ? failure("it still exists") : check(made, "cannot link it there");
}

// Chooses a replacement for the job's $TMPDIR. A job may empty its $TMPDIR, so in place of a
// directory that others share it gets a private subdirectory.
String new_temporary_directory(const JobContext& context, Environment environment) {
  String directory = temporary_directory_in(environment);
  if (directory.empty()) directory = "/tmp";
  return is_sticky_directory(directory) ? join_path(directory, private_name(context)) : directory;
}

void add_once(Vector<String>& paths, const String& path) {
  if (std::ranges::count(paths, path) == 0) paths.push_back(path);
}

}  // namespace

String Relocation::operator()(Text path) const {
  // If the job started in the root directory, that must not relocate every path on the system.
  const auto holds = [&](Text directory) {
    return directory.size() > 1 && is_within(path, directory);
  };
  const bool is_temporary = holds(old_temporary) && !new_temporary.empty() &&
                            (!holds(old_directory) || old_temporary.size() > old_directory.size());
  if (!is_temporary && !holds(old_directory)) return String(path);
  path.remove_prefix(is_temporary ? old_temporary.size() : old_directory.size());
  const String& directory = is_temporary ? new_temporary : new_directory;
  return path.empty() ? directory : join_path(directory, path.substr(1));
}

std::optional<String> choose_temporary_directory(JobContext& context, Environment environment) {
  const String directory = temporary_directory_in(environment);
  if (directory.empty() || context.settings.no_journal) return std::nullopt;
  context.temporary_directory = directory;
  const bool is_personal = status_of(directory).value_or({}).st_uid == sys(SYS_geteuid) &&
                           !is_sticky_directory(directory);
  if (!is_personal || is_sticky_directory(String(directory_name(directory)))) return std::nullopt;
  const String link = cat(kTemporaryLinkPrefix, Hex{context.origin.id}, kTemporaryLinkSuffix);
  if (!make_link(link, directory).ok()) return std::nullopt;
  context.temporary_link = link;
  // The trailing slash makes find and du look into the directory rather than at the link.
  return cat(link, '/');
}

void follow_moved_directories(JobContext& context, const JobContext& saved, Text image_path,
                              Environment environment) {
  // A run that was killed leaves its links behind, so the directory may be one of them.
  if (is_our_link(context.directory)) context.directory = real_path(context.directory);
  context.directory_inode = status_of(context.directory).value_or({}).st_ino;
  context.former_directories = saved.former_directories;
  Relocation relocate{saved.directory, context.directory};
  if (context.directory != saved.directory) {
    const bool image_came_along = is_within(saved.image, saved.directory) &&
                                  relocate(saved.image) == absolute_path(image_path).value_or({});
    context.is_foreign_directory = !context.settings.here && !image_came_along &&
                                   context.directory_inode != saved.directory_inode;
    if (saved.directory.size() > 1) add_once(context.former_directories, saved.directory);
  }
  std::erase(context.former_directories, context.directory);

  const String& before = saved.temporary_directory;
  context.temporary_link = saved.temporary_link;
  context.former_temporary_directories = saved.former_temporary_directories;
  context.temporary_directory = relocate(before);
  if (before.empty() || (saved.directory != "/" && is_within(before, saved.directory))) return;
  if (is_our_link(before) || !is_writable_directory(before)) {
    context.temporary_directory = new_temporary_directory(context, environment);
    add_once(context.former_temporary_directories, before);
  }
  std::erase(context.former_temporary_directories, context.temporary_directory);
}

void link_moved_directories(const JobContext& context) {
  for (const String& former : context.former_directories) {
    const Status linked = context.is_foreign_directory
                              ? failure("if this is that directory, resume with --here")
                              : make_link(former, context.directory);
    if (linked.ok()) continue;
    log_warning("the job worked in ", quote(former), " and now works in ", quote(context.directory),
                ", but absolute paths that it remembers do not follow (", linked.error().message,
                ")");
  }
  if (context.temporary_directory.empty()) return;
  if (!status_of(context.temporary_directory).ok()) {
    ignore(make_directories(directory_name(context.temporary_directory)));
    sys(SYS_mkdirat, AT_FDCWD, context.temporary_directory.c_str(), S_IRWXU);
  }
  Vector<String> names = context.former_temporary_directories;
  if (!context.temporary_link.empty()) names.push_back(context.temporary_link);
  for (const String& name : names) {
    const Status linked = make_link(name, context.temporary_directory);
    if (linked.ok()) continue;
    const bool variable_works = !context.temporary_link.empty() && name != context.temporary_link;
    log_warning("the job's temporary files have moved from ", quote(name), " to ",
                quote(context.temporary_directory), variable_works ? ". $TMPDIR follows" : "",
                ", but the old path does not (", linked.error().message, ")");
  }
}

void renew_temporary_link(const JobContext& context) {
  const String& link = context.temporary_link;
  if (link.empty() || !make_link(link, context.temporary_directory).ok()) return;
  sys(SYS_utimensat, AT_FDCWD, link.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

void remove_directory_links(const JobContext& context) {
  const auto remove = [](const String& link, const String& directory) {
    if (read_link(link).value_or({}) == cat(directory, kLinkTargetSuffix))
      sys(SYS_unlinkat, AT_FDCWD, link.c_str(), 0);
  };
  for (const String& former : context.former_directories) remove(former, context.directory);
  for (const String& former : context.former_temporary_directories)
    remove(former, context.temporary_directory);
  remove(context.temporary_link, context.temporary_directory);
  if (base_name(context.temporary_directory) == private_name(context))
    sys(SYS_unlinkat, AT_FDCWD, context.temporary_directory.c_str(), AT_REMOVEDIR);
}

}  // namespace cr
