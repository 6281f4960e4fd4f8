// The exception barrier: a C++ exception must not unwind into Rust.
//
// TRY(type, name, parameters, arguments) declares
//     bool lmrs_try_name(type * result, parameters...);
// which calls `name`, or returns false and keeps the message for lmrs_last_exception.
// TRY_VOID does the same with no result. TRY_ASSERTS also fails, rather than aborts, on a failed
// GGML_ASSERT; it is for calls that check a file or options, and run no graph on other threads.
// A source file gets the definitions too by including "barrier-define.h" first.

#pragma once

#include <stdbool.h>

#define BARRIER_SPREAD(...) __VA_ARGS__
#define TRY(type, name, parameters, arguments) \
    bool lmrs_try_##name(type * result, BARRIER_SPREAD parameters);
#define TRY_VOID(name, parameters, arguments) bool lmrs_try_##name parameters;
#define TRY_ASSERTS TRY

#ifdef __cplusplus
// While one lives, a failed GGML_ASSERT on this thread throws.
struct lmrs_throwing_asserts {
    lmrs_throwing_asserts();
    ~lmrs_throwing_asserts();
};

// Call only while handling an exception.
void lmrs_keep_exception() noexcept;

extern "C"
#endif
// The message of the last exception caught on this thread.
const char * lmrs_last_exception(void);
