#include "Tools/Guard.h"

#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/Errno.h"

#include <condition_variable>
#include <fcntl.h>
#include <fstream>
#include <mutex>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mlir::spirv_ext {

static std::mutex mutex;
static std::condition_variable changed;
/// The threads in `runGuarded`, and those of them that wait to fork.
static int guarded = 0, waiting = 0;

/// The signal handlers are the whole process's, so they stay only while needed.
static void countGuarded(int change) {
  std::unique_lock lock(mutex);
  if (change > 0)
    changed.wait(lock, [] { return waiting == 0; });
  if ((guarded += change) == 0)
    llvm::CrashRecoveryContext::Disable();
  else
    llvm::CrashRecoveryContext::Enable();
  changed.notify_all();
}

LogicalResult runGuarded(StringRef name, raw_ostream &errors,
                         function_ref<LogicalResult()> work) {
  constexpr unsigned kStackBytes = 64 << 20;
  LogicalResult result = failure();
  countGuarded(+1);
  bool survived = llvm::CrashRecoveryContext().RunSafelyOnThread(
      [&] { result = work(); }, kStackBytes);
  countGuarded(-1);
  if (!survived)
    errors
        << name << ": error: an internal check of MLIR failed: the input is "
        << "malformed in a way that MLIR does not diagnose, or this is a bug\n";
  return result;
}

/// Forks while no other thread of ours can hold one of MLIR's locks.
static pid_t forkAlone() {
  std::unique_lock lock(mutex);
  ++waiting;
  changed.notify_all();
  changed.wait(lock, [] { return waiting == guarded; });
  pid_t child = fork();
  --waiting;
  if (child != 0)
    changed.notify_all();
  return child;
}

static void limitChild(size_t inputBytes) {
  llvm::CrashRecoveryContext::Disable();
  for (int number : {SIGABRT, SIGSEGV, SIGBUS, SIGALRM, SIGXCPU})
    signal(number, SIG_DFL);
  dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  rlim_t pages = 0, seconds = 2 + (inputBytes >> 18);
  std::ifstream("/proc/self/statm") >> pages;
  rlim_t bytes = pages * getpagesize() + (256 << 20) + 200 * inputBytes;
  for (auto [resource, limit] :
       {std::pair(RLIMIT_AS, bytes), {RLIMIT_CPU, seconds}, {RLIMIT_CORE, 0}}) {
    rlimit both = {limit, limit};
    setrlimit(resource, &both);
  }
  // A deadlock takes no processor time.
  alarm(15 * seconds);
}

LogicalResult tryInChild(llvm::MemoryBufferRef input, MLIRContext &context,
                         function_ref<bool()> read) {
  Location loc =
      FileLineColLoc::get(&context, input.getBufferIdentifier(), 0, 0);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
    return emitError(loc, "cannot read it: " + llvm::sys::StrError());
  // The child answers with its first error, or with this.
  constexpr StringLiteral kSuccess = "\n";
  pid_t child = forkAlone();
  if (child == 0) {
    auto answer = [&](StringRef text) {
      _exit(write(ends[1], text.data(), text.size()) < 0);
    };
    limitChild(input.getBufferSize());
    context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
        answer(diagnostic.str());
    });
    answer(read() ? kSuccess : "");
  }

  std::string answer(4096, 0);
  if (child < 0) {
    answer = "cannot read it: " + llvm::sys::StrError();
  } else {
    llvm::sys::RetryAfterSignal(-1, waitpid, child, nullptr, 0);
    answer.resize(
        std::max<ssize_t>(::read(ends[0], answer.data(), answer.size()), 0));
  }
  close(ends[0]);
  close(ends[1]);
  if (answer == kSuccess)
    return success();
  return emitError(loc, answer.empty()
                            ? "the file is malformed: MLIR cannot read it"
                            : answer);
}

} // namespace mlir::spirv_ext
