#include "ckpt/state/paths/glob.h"

#include <algorithm>

#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

// Removes and returns one UTF-8 sequence, or one invalid byte. UTF-8 sequences sort in the same
// order as their code points, so they can be compared as strings.
Text take_character(Text& text) {
  size_t size = 1;
  while (size < text.size() && (text[0] & 0xc0) == 0xc0 && (text[size] & 0xc0) == 0x80) size++;
  const Text character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

Text take_literal(Text& pattern) {
  if (pattern.size() > 1 && pattern[0] == '\\') pattern.remove_prefix(1);
  return take_character(pattern);
}

// Consumes a bracket expression and returns whether it matches `character`. Returns nothing if the
// bracket is never closed.
std::optional<bool> take_set(Text& pattern, Text character) {
  Text rest = pattern.substr(1);
  const bool negated = rest.starts_with('!') || rest.starts_with('^');
  if (negated) rest.remove_prefix(1);
  bool found = false;
  for (bool first = true; !rest.empty(); first = false) {
    if (rest[0] == ']' && !first) {
      pattern = rest.substr(1);
      return found != negated;
    }
    const Text low = take_literal(rest);
    Text high = low;
    if (rest.size() > 1 && rest[0] == '-' && rest[1] != ']') {
      rest.remove_prefix(1);
      high = take_literal(rest);
    }
    found |= low <= character && character <= high;
  }
  return std::nullopt;
}

bool take_match(Text& pattern, Text character) {
  if (pattern[0] == '?') return !take_character(pattern).empty();
  if (pattern[0] == '[') {
    if (const std::optional<bool> in_set = take_set(pattern, character)) return *in_set;
  }
  return take_literal(pattern) == character;
}

bool has_wildcard(Text part) { return part.find_first_of("*?[\\") != Text::npos; }

bool covers_rest(Text parts, Text rest) {
  while (!parts.empty()) {
    const Text part = take_until(parts, '/');
    if (part != "**") {
      if (rest.empty() || !matches_name(part, take_until(rest, '/'))) return false;
      continue;
    }
    while (!covers_rest(parts, rest)) {
      if (rest.empty() || take_until(rest, '/').starts_with('.')) return false;
    }
    break;
  }
  return true;
}

}  // namespace

bool matches_name(Text pattern, Text name) {
  if (name.starts_with('.') && !pattern.starts_with('.')) return false;
  std::optional<Text> after_star;
  Text star_end;  // The part of the name that the last star has not consumed.
  while (!name.empty()) {
    if (pattern.starts_with('*')) {
      pattern.remove_prefix(1);
      after_star = pattern;
      star_end = name;
    } else if (pattern.empty() || !take_match(pattern, take_character(name))) {
      if (!after_star) return false;
      take_character(star_end);
      pattern = *after_star;
      name = star_end;
    }
  }
  return pattern.find_first_not_of('*') == Text::npos;
}

Glob::Glob(Text pattern, Text directory) : base_(pattern.starts_with('/') ? "/" : directory) {
  while (!pattern.empty()) {
    const Text part = take_until(pattern, '/');
    if (part.empty() || part == ".") continue;
    if (parts_.empty() && !has_wildcard(part)) {
      base_ = join_path(base_, part);
    } else if (part != "**" || parts_.empty() || parts_.back() != "**") {
      parts_.emplace_back(part);
    }
  }
  encoded_ = base_ = real_path(base_);
  for (const String& part : parts_) encoded_ += cat(&part == parts_.data() ? '\0' : '/', part);
}

bool Glob::covers(Text encoded, Text path) {
  const Text base = take_until(encoded, '\0');
  if (!is_within(path, base)) return false;
  path.remove_prefix(base.size());
  if (path.starts_with('/')) path.remove_prefix(1);
  return covers_rest(encoded, path);
}

void Glob::visit_all(Visitor visit) const { visit_from(0, base_, visit); }

void Glob::visit_from(size_t part, const String& path, Visitor visit) const {
  const Result<FileStatus> status = status_of(path, AT_SYMLINK_NOFOLLOW);
  const auto report_error = [&](const Error& error) {
    if (error.code != ENOENT && error.code != ENOTDIR) visit.unreadable(path, error);
  };
  if (!status.ok()) return report_error(status.error());
  const bool covered = part == parts_.size();
  const bool any_depth = !covered && parts_[part] == "**";
  if (covered) visit.found(path, *status);
  if (any_depth) visit_from(part + 1, path, visit);
  // Symbolic links are followed only where the depth is bounded, since they could form a loop.
  const bool follows = S_ISLNK(status->st_mode) && !covered && !any_depth;
  if (!S_ISDIR(status->st_mode) && !follows) return;
  const String directory = follows ? real_path(path) : path;
  const Result<Vector<String>> names = list_directory(directory);
  if (!names.ok()) return report_error(names.error());
  for (const String& name : *names) {
    if (covered || (any_depth && part + 1 < parts_.size() && !name.starts_with('.'))) {
      visit_from(part, join_path(directory, name), visit);
    } else if (!any_depth && matches_name(parts_[part], name)) {
      visit_from(part + 1, join_path(directory, name), visit);
    }
  }
}

}  // namespace cr
