// How the engine fails. api.cpp turns this into an error code.

#pragma once

#include <stdexcept>
#include <string>

#include "rwkv.h"

namespace lmrs_rwkv {

struct Failure : std::runtime_error {
    Failure(int code, const std::string & message) : std::runtime_error(message), code(code) {}

    // A category and a detail from rwkv_error_flags.
    int code;
};

}  // namespace lmrs_rwkv
