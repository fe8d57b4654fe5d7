#include "ckpt/job/command_line.h"

#include "ckpt/sys/file.h"

namespace cr {
namespace {

bool is_separator(char letter) { return Text(" \t\n=:,;<>|&'\"()@").find(letter) != Text::npos; }

String relative_argument(Text rest, Text directory) {
  String out;
  for (bool starts_path = true; !rest.empty();) {
    const size_t end = directory.size();
    if (starts_path && rest.starts_with(directory) &&
        (rest.size() == end || rest[end] == '/' || is_separator(rest[end]))) {
      rest.remove_prefix(end);
      const bool goes_on = rest.size() > 1 && rest[0] == '/' && !is_separator(rest[1]);
      if (rest.starts_with('/')) rest.remove_prefix(1);
      if (!goes_on) out += '.';
      starts_path = false;
    } else {
      starts_path = is_separator(rest[0]);
      out += rest[0];
      rest.remove_prefix(1);
    }
  }
  return out;
}

// The shell's name for the directory, from $PWD, if it differs from the real path because of a
// symbolic link.
std::optional<Text> logical_name(const String& directory, Environment environment) {
  const std::optional<Text> name = find_variable(environment, "PWD");
  if (!name || !name->starts_with('/') || *name == directory) return std::nullopt;
  const Result<FileStatus> logical = status_of(String(*name));
  const Result<FileStatus> real = status_of(directory);
  const bool same = logical.ok() && real.ok() && logical->st_dev == real->st_dev &&
                    logical->st_ino == real->st_ino;
  return same ? name : std::nullopt;
}

}  // namespace

String path_within(Text path, const String& directory, Environment environment) {
  const Text logical = logical_name(directory, environment).value_or(directory);
  for (Text name : {Text(directory), logical}) {
    if (!cat(path, '/').starts_with(cat(name, '/'))) continue;
    path.remove_prefix(name.size());
    while (path.starts_with('/')) path.remove_prefix(1);
    return String(path.empty() ? "." : path);
  }
  return String(path);
}

Vector<String> relative_command(const Vector<String>& command, const String& directory,
                                Environment environment) {
  const std::optional<Text> logical = logical_name(directory, environment);
  Vector<String> relative;
  for (const String& argument : command) {
    String word = relative_argument(argument, directory);
    if (logical) word = relative_argument(word, *logical);
    relative.push_back(relative_argument(word, "."));
  }
  return relative;
}

}  // namespace cr
