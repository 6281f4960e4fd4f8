#include "file.h"

#include <algorithm>
#include <filesystem>

#include "failure.h"

namespace lmrs_rwkv {
namespace {

constexpr uint32_t MAGIC          = 0x67676d66;
constexpr uint32_t FIRST_VERSION  = 100;
constexpr uint32_t LATEST_VERSION = 101;

// Far beyond any model. They keep a damaged file from asking for much memory.
constexpr uint32_t MOST_LAYERS    = 512;
constexpr size_t   MOST_RECORDS   = 64 * MOST_LAYERS;
constexpr uint32_t LONGEST_NAME   = 256;
constexpr uint32_t LONGEST_AXIS   = 1 << 24;

// By the file's code. Codes 10 and 16 are formats for activations, which ggml cannot multiply by.
const std::map<uint32_t, ggml_type> TYPES = {
    { 0, GGML_TYPE_F32 },   { 1, GGML_TYPE_F16 },   { 2, GGML_TYPE_Q4_0 },  { 3, GGML_TYPE_Q4_1 },
    { 7, GGML_TYPE_Q5_0 },  { 8, GGML_TYPE_Q5_1 },  { 9, GGML_TYPE_Q8_0 },  { 11, GGML_TYPE_Q2_K },
    { 12, GGML_TYPE_Q3_K }, { 13, GGML_TYPE_Q4_K }, { 14, GGML_TYPE_Q5_K }, { 15, GGML_TYPE_Q6_K },
};

ggml_type type_of(uint32_t code, int category, const std::string & owner) {
    const auto found = TYPES.find(code);
    if (found == TYPES.end()) {
        throw Failure(category | RWKV_ERROR_DATA_TYPE,
                      owner + " has the unsupported data type " + std::to_string(code));
    }
    return found->second;
}

uint32_t code_of(ggml_type type) {
    return std::find_if(TYPES.begin(), TYPES.end(), [&](auto & entry) { return entry.second == type; })->first;
}

Failure incomplete(uint64_t length) {
    return { RWKV_ERROR_FILE | RWKV_ERROR_FILE_READ,
             "it is incomplete, ending after " + std::to_string(length) + " bytes; download it again" };
}

void write_u32(std::ostream & out, uint32_t value) {
    out.write(reinterpret_cast<const char *>(&value), sizeof value);
}

}  // namespace

ModelFile::ModelFile(const char * path) {
    const auto location = std::filesystem::u8path(path);
    stream.open(location, std::ios::binary);
    if (!stream) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_FILE_OPEN, std::string("cannot open ") + path);
    }
    std::error_code error;
    length = std::filesystem::file_size(location, error);
    if (error) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_FILE_STAT, "cannot tell its size: " + error.message());
    }
    read_header();
    while (position < length) {
        read_record();
    }
}

void ModelFile::read_header() {
    if (read_u32() != MAGIC) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_FILE_MAGIC, "it is not an rwkv.cpp model");
    }
    const uint32_t version = read_u32();
    if (version < FIRST_VERSION || version > LATEST_VERSION) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_FILE_VERSION,
                      "its format version is " + std::to_string(version) + ", not rwkv.cpp's 100 or 101");
    }
    header.vocab  = read_u32();
    header.width  = read_u32();
    header.layers = read_u32();
    header.type   = type_of(read_u32(), RWKV_ERROR_FILE, "its header");
    if (version == FIRST_VERSION && !is_float(header.type)) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_DATA_TYPE,
                      "it is quantised in a layout from before May 2023; quantise the original again");
    }
    if (header.layers == 0 || header.layers > MOST_LAYERS) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_DIMENSION,
                      "it claims " + std::to_string(header.layers) + " layers, not 1 to " + std::to_string(MOST_LAYERS));
    }
}

void ModelFile::read_record() {
    const auto damaged = [start = position](int detail, const std::string & what) {
        return Failure(RWKV_ERROR_MODEL_PARAMS | detail,
                       "the tensor at byte " + std::to_string(start) + " " + what + "; download the file again");
    };
    const uint32_t rank = read_u32(), name_length = read_u32(), code = read_u32();
    if (rank < 1 || rank > 3) {
        throw damaged(RWKV_ERROR_SHAPE, "has " + std::to_string(rank) + " dimensions");
    }
    if (name_length == 0 || name_length > LONGEST_NAME) {
        throw damaged(RWKV_ERROR_KEY, "has a name of " + std::to_string(name_length) + " bytes");
    }
    Record record;
    for (uint32_t axis = 0; axis < rank; axis++) {
        record.shape.push_back(read_u32());
        if (record.shape.back() == 0 || record.shape.back() > LONGEST_AXIS) {
            throw damaged(RWKV_ERROR_DIMENSION, "has a dimension of " + std::to_string(record.shape.back()));
        }
    }
    record.name.resize(name_length);
    read(position, name_length, record.name.data());
    record.type = type_of(code, RWKV_ERROR_MODEL_PARAMS, record.name);
    if (record.shape[0] % ggml_blck_size(record.type) != 0) {
        throw damaged(RWKV_ERROR_DIMENSION, "has rows that are not whole blocks");
    }

    record.offset = position;
    record.size   = ggml_row_size(record.type, record.shape[0]);
    for (uint32_t axis = 1; axis <= rank; axis++) {
        const uint64_t times = axis < rank ? record.shape[axis] : 1;
        if (record.size > (length - position) / times) {
            throw incomplete(length);
        }
        record.size *= times;
    }
    position += record.size;

    if (!index.emplace(record.name, records.size()).second) {
        throw damaged(RWKV_ERROR_KEY, "is a second " + record.name);
    }
    if (records.size() == MOST_RECORDS) {
        throw damaged(RWKV_ERROR_UNSUPPORTED, "is past the limit of " + std::to_string(MOST_RECORDS));
    }
    records.push_back(std::move(record));
}

const Record * ModelFile::find(const std::string & name) const {
    const auto found = index.find(name);
    return found == index.end() ? nullptr : &records[found->second];
}

void ModelFile::read(uint64_t offset, uint64_t size, void * into) {
    if (offset + size > length) {
        throw incomplete(length);
    }
    if (!stream.seekg(offset).read(static_cast<char *>(into), size)) {
        throw Failure(RWKV_ERROR_FILE | RWKV_ERROR_FILE_READ, "reading failed at byte " + std::to_string(offset));
    }
    position = offset + size;
}

std::vector<float> ModelFile::read_floats(const Record & record, uint64_t first, uint64_t count) {
    std::vector<float> values(count);
    const size_t       each = ggml_type_size(record.type);
    if (record.type == GGML_TYPE_F32) {
        read(record.offset + first * each, count * each, values.data());
    } else {
        std::vector<ggml_fp16_t> halves(count);
        read(record.offset + first * each, count * each, halves.data());
        ggml_fp16_to_fp32_row(halves.data(), values.data(), count);
    }
    return values;
}

uint32_t ModelFile::read_u32() {
    uint32_t value;
    read(position, sizeof value, &value);
    return value;
}

void write_header(std::ostream & out, const Header & header) {
    for (uint32_t value : { MAGIC, LATEST_VERSION, header.vocab, header.width, header.layers, code_of(header.type) }) {
        write_u32(out, value);
    }
}

void write_record_header(std::ostream & out, const Record & record) {
    write_u32(out, record.shape.size());
    write_u32(out, record.name.size());
    write_u32(out, code_of(record.type));
    for (int64_t dimension : record.shape) {
        write_u32(out, dimension);
    }
    out << record.name;
}

}  // namespace lmrs_rwkv
