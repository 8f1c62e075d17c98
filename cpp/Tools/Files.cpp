#include "Tools/Files.h"

#include "Support/Limits.h"
#include "Tools/Crashes.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SmallVectorMemoryBuffer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mlir::spirv_ext {

namespace fs = llvm::sys::fs;

static LogicalResult report(StringRef verb, StringRef path,
                            std::error_code error) {
  if (error)
    printError("error: cannot " + verb + " '" + path + "': " + error.message() +
               "\n");
  return failure(bool(error));
}

static llvm::ErrorOr<Buffer> readDescriptor(int descriptor, StringRef name) {
  struct stat status;
  if (descriptor < 0 || fstat(descriptor, &status) != 0)
    return llvm::errnoAsErrorCode();
  // This maps a large file, and so copies nothing.
  if (S_ISREG(status.st_mode) && status.st_size > 0 &&
      lseek(descriptor, 0, SEEK_CUR) == 0)
    return llvm::MemoryBuffer::getOpenFile(descriptor, name, status.st_size);
  constexpr size_t kChunk = 1 << 20;
  SmallVector<char, 0> content;
  for (ssize_t count = 1; count && content.size() <= size_t(kMaxSourceBytes);) {
    size_t size = content.size();
    content.resize_for_overwrite(size + kChunk);
    if ((count = read(descriptor, content.data() + size, kChunk)) < 0)
      return llvm::errnoAsErrorCode();
    content.truncate(size + count);
  }
  return std::make_unique<llvm::SmallVectorMemoryBuffer>(std::move(content),
                                                         name);
}

Buffer readInput(StringRef path, StringRef nameOfStdin) {
  StringRef name = path == "-" ? nameOfStdin : path;
  reportCrashesIn(name);
  llvm::ErrorOr<Buffer> input = readDescriptor(
      path == "-" ? STDIN_FILENO : open(path.str().c_str(), O_RDONLY), name);
  if (failed(report("read", name, input.getError())))
    return nullptr;
  // The process ends with its only input, so that is never freed.
  StringRef content = input->release()->getBuffer();
  if (content.size() > size_t(kMaxSourceBytes)) {
    printError(name + ": error: the source is larger than " +
               Twine(kMaxSourceBytes >> 30) + " GiB\n");
    return nullptr;
  }
  content.consume_front("\xEF\xBB\xBF");
  return llvm::MemoryBuffer::getMemBuffer(content, name);
}

/// Tells a file on disk from a device, a pipe or an open descriptor.
static bool isReplaceable(StringRef path) {
  SmallString<128> whole(path);
  (void)fs::make_absolute(whole);
  for (StringRef stream : {"/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/"})
    if (whole.starts_with(stream))
      return false;
  return path != "-" && (fs::is_regular_file(path) || !fs::exists(path));
}

LogicalResult writeDescriptor(int descriptor, StringRef name,
                              function_ref<void(raw_ostream &)> write) {
  if (descriptor < 0)
    return report("write", name, llvm::errnoAsErrorCode());
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  write(stream);
  descriptor == STDOUT_FILENO ? stream.flush() : stream.close();
  std::error_code error = stream.error();
  stream.clear_error();
  return report("write", name, error);
}

/// Output goes through a symbolic link, not over it; also if it dangles.
static std::string followLinks(std::string path) {
  char target[PATH_MAX];
  for (int hops = 0; hops < 40; ++hops) {
    ssize_t size = readlink(path.c_str(), target, sizeof target);
    if (size < 0)
      break;
    path.resize(target[0] == '/' ? 0 : path.rfind('/') + 1);
    path.append(target, size);
  }
  return path;
}

LogicalResult writeFile(const std::string &path, StringRef content) {
  auto writeTo = [&](int descriptor) {
    return writeDescriptor(descriptor, path,
                           [&](raw_ostream &stream) { stream << content; });
  };
  // Appending keeps what a redirected stream already holds.
  if (!isReplaceable(path))
    return writeTo(path == "-" ? STDOUT_FILENO
                               : open(path.c_str(), O_WRONLY | O_APPEND));

  std::string target = followLinks(path);
  std::string draft =
      target.substr(0, target.rfind('/') + 1) + "." +
      llvm::utohexstr(llvm::hash_combine(getpid(), time(nullptr), target)) +
      ".tmp";
  struct stat old;
  bool exists = stat(target.c_str(), &old) == 0;
  // A rename ignores the file's own permissions, so ask for them first.
  int descriptor = exists && access(target.c_str(), W_OK) != 0
                       ? -1
                       : open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666);
  llvm::scope_exit discard([&] {
    if (descriptor >= 0)
      unlink(draft.c_str());
  });
  if (descriptor >= 0 && exists)
    fchmod(descriptor, old.st_mode & 07777);
  if (failed(writeTo(descriptor)))
    return failure();
  return report("write", target, fs::rename(draft, target));
}

int transformFile(
    Buffer input, const std::string &path,
    function_ref<LogicalResult(Buffer, raw_ostream &)> transform) {
  if (!input)
    return 1;
  std::string output;
  llvm::raw_string_ostream stream(output);
  LogicalResult result = transform(std::move(input), stream);
  // Tests of split input read what the parts that succeeded printed.
  if (failed(result) && path != "-")
    return 1;
  return failed(writeFile(path, output)) || failed(result);
}

} // namespace mlir::spirv_ext
