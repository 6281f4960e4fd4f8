// Turns Arm NN's exceptions, and its crashes on bad files, into failures.

#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <system_error>

// A fixed buffer, because the exception may be that memory ran out.
static char last_error[2048];

template <typename Work> static bool attempt(Work work) noexcept {
    try {
        work();
        return true;
    } catch (const std::exception & error) {
        std::snprintf(last_error, sizeof last_error, "%s", error.what());
    } catch (...) {
        std::snprintf(last_error, sizeof last_error, "an unknown C++ exception");
    }
    return false;
}

constexpr unsigned REHEARSAL_SECONDS = 600;

// For a part of a rehearsal that may rightly take any time.
static void lift_time_limit() {
    alarm(0);
}

// Runs `work` in a forked copy of the process, and throws if it threw, crashed or hung there.
// The parsers index with whatever a file says, and their assertions abort.
template <typename Work> static void rehearse(Work work) {
    // Shared memory, not the exit status, which is lost where the program reaps its own children.
    struct Verdict {
        bool passed;
        char error[sizeof last_error];
    };
    void * page = mmap(nullptr, sizeof(Verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category(), "cannot map memory");
    }
    auto unmap = [](Verdict * mapped) { munmap(mapped, sizeof(Verdict)); };
    std::unique_ptr<Verdict, decltype(unmap)> verdict(static_cast<Verdict *>(page), unmap);

    pid_t child = fork();
    if (child < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot fork to check the file");
    }
    if (child == 0) {
        // No core dump, no message, and none of the program's own crash handlers.
        sigset_t fatal;
        sigemptyset(&fatal);
        for (int number : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
            std::signal(number, [](int) { _exit(1); });
            sigaddset(&fatal, number);
        }
        sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
        close(STDERR_FILENO);
        alarm(REHEARSAL_SECONDS);
        verdict->passed = attempt(work);
        std::snprintf(verdict->error, sizeof verdict->error, "%s", last_error);
        _exit(0);
    }
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
    }
    if (!verdict->passed) {
        throw std::runtime_error(*verdict->error ? verdict->error
                                                 : "Arm NN crashes or hangs on it: it is damaged, "
                                                   "or holds something that this version mishandles");
    }
}
