// Compiles upstream's llama-model-loader.cpp so that weights for the CPU are read on several threads.
//
// Upstream reads one tensor at a time, and stages the whole of each that is to be packed.

#if !defined(_WIN32)

#include "llama-extra.h"
#include "llama-model-loader.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <future>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <unistd.h>

namespace {

// Small enough to stay in a core's cache between reading and packing.
constexpr size_t PIECE_BYTES = 256 << 10;
// More than this only wait for memory or the disk.
constexpr unsigned MOST_THREADS = 8;

void read_at(int file, size_t offset, char * data, size_t size) {
    while (size > 0) {
        const ssize_t count = pread(file, data, size, offset);
        if (count > 0) {
            data += count, offset += count, size -= count;
        } else if (count == 0) {
            throw std::runtime_error("the file ended unexpectedly");
        } else if (errno != EINTR) {
            throw std::system_error(errno, std::generic_category(), "read error");
        }
    }
}

bool is_plain(const ggml_tensor * tensor) {
    return ggml_backend_buffer_get_type(tensor->buffer) == ggml_backend_cpu_buffer_type();
}

// Other buffers may want a whole tensor at once, or one thread.
bool takes_pieces(const ggml_tensor * tensor) {
    return tensor->buffer && (is_plain(tensor) || !std::strcmp(ggml_backend_buffer_name(tensor->buffer), "CPU_KERNELS"));
}

// Loads all of the context's tensors and returns null, or returns the first for upstream to load.
ggml_tensor * load_or_begin(llama_model_loader & loader, ggml_context * context, llama_progress_callback progress, void * watcher) {
    ggml_tensor * const first = ggml_get_first_tensor(context);
    const auto is_direct = [](const auto & file) { return file->has_direct_io(); };
    if (loader.use_mmap || loader.check_tensors || std::any_of(loader.files.begin(), loader.files.end(), is_direct)) {
        return first;
    }
    std::vector<ggml_tensor *> tensors;
    for (ggml_tensor * tensor = first; tensor; tensor = ggml_get_next_tensor(context, tensor)) {
        if (!takes_pieces(tensor) || loader.lazy.has(tensor) || !loader.get_weight(tensor->name)) {
            return first;
        }
        if (is_plain(tensor) && (tensors.empty() || tensors.back()->buffer != tensor->buffer)) {
            lmrs_extra_prefer_huge_pages(ggml_backend_buffer_get_base(tensor->buffer), ggml_backend_buffer_get_size(tensor->buffer));
        }
        tensors.push_back(tensor);
    }
    std::stable_sort(tensors.begin(), tensors.end(), [](auto * a, auto * b) { return ggml_nbytes(a) > ggml_nbytes(b); });

    std::atomic<size_t> next = 0, done = loader.size_done;
    std::atomic<bool>   failed = false;
    const auto report = [&] {
        if (progress && !progress(float(done) / loader.size_data, watcher)) {
            throw std::runtime_error("cancelled");
        }
    };
    const auto work = [&](bool reports) {
        try {
            std::vector<char> staged;
            for (size_t index; !failed && (index = next++) < tensors.size();) {
                ggml_tensor * tensor = tensors[index];
                const auto &  weight = *loader.get_weight(tensor->name);
                const int     file   = loader.files.at(weight.idx)->file_id();
                const size_t  size   = ggml_nbytes(tensor);
                const size_t  row    = std::max<size_t>(tensor->nb[1], 1);
                for (size_t at = 0, length; at < size && !failed; at += length, done += length) {
                    length = std::min(size - at, std::max(PIECE_BYTES / row * row, row));
                    if (is_plain(tensor)) {
                        read_at(file, weight.offs + at, static_cast<char *>(tensor->data) + at, length);
                        continue;
                    }
                    staged.resize(std::max(staged.size(), length));
                    read_at(file, weight.offs + at, staged.data(), length);
                    ggml_backend_tensor_set(tensor, staged.data(), at, length);
                }
                if (reports) {
                    report();
                }
            }
        } catch (...) {
            failed = true;
            throw;
        }
    };
    report();
    // A future's destructor waits for its thread.
    std::vector<std::future<void>> helpers;
    for (unsigned count = 1; count < std::min(std::thread::hardware_concurrency(), MOST_THREADS); count++) {
        helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, false));
    }
    work(true);
    for (auto & helper : helpers) {
        helper.get();
    }
    report();
    loader.size_done = done;
    return nullptr;
}

// `load_all_data` has parameters of these names. Every other method finds these instead.
constexpr struct not_loading {} progress_callback, progress_callback_user_data;

ggml_tensor * load_or_begin(const llama_model_loader &, const ggml_context * context, not_loading, not_loading) {
    return ggml_get_first_tensor(context);
}

}  // namespace

// `load_all_data` calls this to list the tensors that it has to load.
#undef ggml_get_first_tensor
#define ggml_get_first_tensor(context) load_or_begin(*this, context, progress_callback, progress_callback_user_data)

#endif

#include "llama-model-loader.cpp"
