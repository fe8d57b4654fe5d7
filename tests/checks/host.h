// Small helpers for the checks. Like everything in this folder, they use none of ckpt's code.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace checks {

// Something that ckpt did wrong.
struct Finding : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Descriptor {
 public:
  explicit Descriptor(long fd = -1) : fd_(static_cast<int>(fd)) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }

 private:
  int fd_;
};

// Each gives an empty result for a path that is gone.
std::string read_text(const std::string& path);
std::string link_target(const std::string& path);
std::vector<int> numbers_in(const std::string& directory);

std::string proc(int pid);
std::vector<int> children_of(int pid);
std::vector<int> descendants_of(int pid);  // Parents first.

std::vector<std::string_view> split(std::string_view text, char separator);
// The rest of the line that starts with `key` and a colon.
std::string field(std::string_view text, std::string_view key);
std::string hex(uint64_t number);
std::string digest(std::string_view bytes);

// Throws a Finding that says what it waited for if that takes more than 30 seconds.
void wait_until(const std::function<bool()>& condition, const std::string& what);

}  // namespace checks
