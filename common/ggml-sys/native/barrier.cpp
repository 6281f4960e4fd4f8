#include <cstdio>
#include <stdexcept>

#include "barrier-define.h"
#include "ggml-try.h"

// A fixed buffer, because the exception may be that memory ran out.
static thread_local char message[1024];

void lmrs_keep_exception() noexcept {
    try {
        throw;
    } catch (const std::exception & error) {
        std::snprintf(message, sizeof message, "%s", error.what());
    } catch (...) {
        std::snprintf(message, sizeof message, "an unknown C++ exception");
    }
}

const char * lmrs_last_exception(void) {
    return message;
}

static thread_local int throwing_scopes;

static void on_failed_assert(const char * what) {
    if (throwing_scopes > 0) {
        throw std::runtime_error(what);
    }
    std::fprintf(stderr, "%s\n", what);
}

static const ggml_abort_callback_t installed_at_start = ggml_set_abort_callback(on_failed_assert);

lmrs_throwing_asserts::lmrs_throwing_asserts() {
    throwing_scopes++;
}

lmrs_throwing_asserts::~lmrs_throwing_asserts() {
    throwing_scopes--;
}
