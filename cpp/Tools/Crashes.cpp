#include "Tools/Crashes.h"

#include <csignal>
#include <fcntl.h>
#include <fstream>
#include <sys/time.h>
#include <unistd.h>

namespace mlir::spirv_ext {

constexpr rlim_t kStackBytes = 64 << 20;

// A signal handler may not allocate, so all that it says is ready beforehand.
static int errorDescriptor = STDERR_FILENO;
static std::string inputName, malformedMessage;
static const char *stackTop;

static void writeAll(StringRef text) {
  for (ssize_t count = 1; count > 0 && !text.empty();) {
    count = write(errorDescriptor, text.data(), text.size());
    text = text.drop_front(std::max<ssize_t>(count, 0));
  }
}

void printError(const Twine &text) { writeAll(text.str()); }

[[noreturn]] static void fail(StringRef cause) {
  for (StringRef part :
       {StringRef(inputName), StringRef(": error: "),
        malformedMessage.empty() ? cause : StringRef(malformedMessage),
        StringRef("\n")})
    writeAll(part);
  _exit(1);
}

[[noreturn]] static void failForMemory() {
  fail("the compiler ran out of memory");
}

static void onSignal(int number, siginfo_t *details, void *) {
  if (number == SIGPROF)
    fail("reading it takes too long: the input is malformed");
  if (number == SIGXCPU)
    fail("the compiler reached the limit on processor time");
  if (number == SIGSEGV &&
      size_t(stackTop - (const char *)details->si_addr) < 2 * kStackBytes)
    fail("the compiler ran out of stack: the input is nested too deeply");
  fail("an internal check of MLIR failed: the input is malformed in a way "
       "that MLIR does not diagnose, or this is a bug");
}

static void setSoftLimit(int resource, rlim_t wanted) {
  rlimit limit;
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(resource, &limit);
}

void reportCrashesIn(StringRef name) {
  inputName = name;
  errorDescriptor = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 10);
  stackTop = static_cast<const char *>(__builtin_frame_address(0));
  setSoftLimit(RLIMIT_STACK, kStackBytes);

  static char spareStack[64 << 10];
  stack_t stack = {spareStack, /*ss_flags=*/0, sizeof spareStack};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = onSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int number :
       {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGTRAP, SIGXCPU})
    sigaction(number, &action, nullptr);
  // So that a write past the limit on a file's size fails like any other.
  signal(SIGXFSZ, SIG_IGN);
  std::set_new_handler(failForMemory);
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { failForMemory(); });
}

static void setTimer(time_t seconds) {
  itimerval timer = {{0, 0}, {seconds, 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

ReadingLimits::ReadingLimits(size_t inputBytes, bool isBinary) {
  getrlimit(RLIMIT_AS, &memory);
  setTimer((isBinary ? 2 : 20) + (inputBytes >> 18));
  if (!isBinary)
    return;
  malformedMessage = "the file is malformed: MLIR cannot read it";
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  if (pages)
    setSoftLimit(RLIMIT_AS,
                 std::min(memory.rlim_cur, pages * getpagesize() + (256 << 20) +
                                               200 * inputBytes));
  // The last words of an assertion or of malloc would hide the cause.
  int nowhere = open("/dev/null", O_WRONLY);
  dup2(nowhere, STDERR_FILENO);
  close(nowhere);
}

ReadingLimits::~ReadingLimits() {
  setTimer(0);
  setrlimit(RLIMIT_AS, &memory);
  malformedMessage.clear();
  dup2(errorDescriptor, STDERR_FILENO);
}

} // namespace mlir::spirv_ext
