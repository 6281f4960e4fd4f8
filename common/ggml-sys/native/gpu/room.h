// Whether something fits on a device. Asking is better than trying: some drivers grant any
// allocation, and then page it in and out for every token.

#pragma once

#include <algorithm>

#include "ggml-backend.h"

inline bool lmrs_has_room(ggml_backend_dev_t device, size_t bytes) {
    size_t free, total;
    ggml_backend_dev_memory(device, &free, &total);
    // For what back ends allocate as they run. CUDA aborts if it cannot.
    const size_t margin = (std::min)(total / 8, size_t(1) << 30);
    return total == 0 || bytes + margin <= free;
}
