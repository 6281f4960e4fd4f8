#include "quantize.h"

#include <algorithm>
#include <filesystem>

#include "failure.h"
#include "file.h"

namespace lmrs_rwkv {
namespace {

// How many values or bytes are in memory at a time.
constexpr uint64_t PIECE = 1 << 20;

ggml_type type_named(const std::string & name) {
    static const std::map<std::string, ggml_type> types = {
        { "Q4_0", GGML_TYPE_Q4_0 }, { "Q4_1", GGML_TYPE_Q4_1 }, { "Q5_0", GGML_TYPE_Q5_0 },
        { "Q5_1", GGML_TYPE_Q5_1 }, { "Q8_0", GGML_TYPE_Q8_0 },
    };
    const auto found = types.find(name);
    if (found == types.end()) {
        throw Failure(RWKV_ERROR_ARGS | RWKV_ERROR_DATA_TYPE, name + " is not Q4_0, Q4_1, Q5_0, Q5_1 or Q8_0");
    }
    return found->second;
}

// The matrices that lose too much when quantised.
bool is_sensitive(const std::string & name) {
    for (const std::string end : { "emb.weight", "head.weight", "att.r_k", "att.w1", "att.w2", "att.a1", "att.a2",
                                   "att.v1", "att.v2", "att.g1", "att.g2" }) {
        if (name.size() >= end.size() && name.compare(name.size() - end.size(), end.size(), end) == 0) {
            return true;
        }
    }
    return false;
}

void copy_record(ModelFile & file, const Record & record, std::ostream & out) {
    write_record_header(out, record);
    std::vector<char> bytes;
    for (uint64_t done = 0; done < record.size; done += bytes.size()) {
        bytes.resize(std::min(PIECE, record.size - done));
        file.read(record.offset + done, bytes.size(), bytes.data());
        out.write(bytes.data(), bytes.size());
    }
}

void convert_record(ModelFile & file, const Record & record, ggml_type type, std::ostream & out) {
    Record converted = record;
    converted.type   = type;
    write_record_header(out, converted);
    const int64_t     columns = record.shape[0], stride = std::max<int64_t>(1, PIECE / columns);
    std::vector<char> bytes;
    for (int64_t row = 0; row < record.shape[1]; row += stride) {
        const int64_t rows   = std::min(stride, record.shape[1] - row);
        const auto    values = file.read_floats(record, row * columns, rows * columns);
        bytes.resize(rows * ggml_row_size(type, columns));
        ggml_quantize_chunk(type, values.data(), bytes.data(), 0, rows, columns, nullptr);
        out.write(bytes.data(), bytes.size());
    }
}

void write_model(ModelFile & file, ggml_type type, std::ofstream & out) {
    Header header = file.header;
    header.type   = type;
    write_header(out, header);
    for (const Record & record : file.records) {
        const bool fits = record.shape.size() == 2 && record.shape[0] % ggml_blck_size(type) == 0;
        if (fits && is_float(record.type) && !is_sensitive(record.name)) {
            convert_record(file, record, type, out);
        } else {
            copy_record(file, record, out);
        }
    }
    out.close();
    if (!out) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_FILE_WRITE, "writing failed; the disk may be full");
    }
}

}  // namespace

void quantize(const char * input, const char * output, const char * type_name) {
    const ggml_type type   = type_named(type_name);
    const auto      target = std::filesystem::u8path(output);
    std::error_code ignored;
    if (std::filesystem::equivalent(std::filesystem::u8path(input), target, ignored)) {
        throw Failure(RWKV_ERROR_ARGS, "the output is the input");
    }
    ModelFile file(input);
    if (!is_float(file.header.type)) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_DATA_TYPE,
                      "it is already quantised; start from the FP16 or FP32 file");
    }
    std::ofstream out(target, std::ios::binary);
    if (!out) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_FILE_OPEN, std::string("cannot create ") + output);
    }
    try {
        write_model(file, type, out);
    } catch (...) {
        out.close();
        if (std::filesystem::is_regular_file(target, ignored)) {
            std::filesystem::remove(target, ignored);
        }
        throw;
    }
}

}  // namespace lmrs_rwkv
