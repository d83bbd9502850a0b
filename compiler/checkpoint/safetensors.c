#include "compiler/checkpoint/safetensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/file.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"

enum {
    LENGTH_BYTES = sizeof(uint64_t),
    MAX_HEADER_BYTES = 100000000,
};

/* cJSON holds numbers as doubles, which are exact up to here. */
static const double MAX_COUNT = 0x1p53;

typedef struct {
    const char *name;
    unsigned bits;
    tensor_dtype dtype;
} dtype_row;

static const dtype_row dtypes[] = {
    {"BF16", 16, DTYPE_BF16},      {"F16", 16, DTYPE_F16},        {"F32", 32, DTYPE_F32},
    {"U8", 8, DTYPE_U8},           {"BOOL", 8, DTYPE_OTHER},      {"I8", 8, DTYPE_I8},
    {"I16", 16, DTYPE_OTHER},      {"U16", 16, DTYPE_OTHER},      {"I32", 32, DTYPE_I32},
    {"U32", 32, DTYPE_OTHER},      {"I64", 64, DTYPE_I64},        {"U64", 64, DTYPE_OTHER},
    {"F64", 64, DTYPE_OTHER},      {"F8_E4M3", 8, DTYPE_F8_E4M3}, {"F8_E5M2", 8, DTYPE_OTHER},
    {"F8_E8M0", 8, DTYPE_F8_E8M0}, {"F4", 4, DTYPE_OTHER},
};

static const dtype_row *find_dtype(const char *name)
{
    for (size_t i = 0; i < MOEC_COUNT(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    return NULL;
}

static bool read_count(const cJSON *value, uint64_t *out_count)
{
    double number = cJSON_GetNumberValue(value); /* NaN when it is no number. */
    bool valid = number >= 0 && number <= MAX_COUNT && number == floor(number);
    *out_count = valid ? (uint64_t)number : 0;
    return valid;
}

static moec_status parse_shape(const cJSON *shape, stored_tensor *stored, moec_error *err)
{
    if (!shape || !cJSON_IsArray(shape))
        return moec_fail(err, MOEC_BAD_INPUT, "shape is not a list");
    double elements = 1;
    for (const cJSON *item = shape->child; item; item = item->next) {
        uint64_t size = 0;
        if (!read_count(item, &size))
            return moec_fail(err, MOEC_BAD_INPUT, "shape holds something that is no size");
        if (stored->view.rank < TENSOR_MAX_RANK)
            stored->view.shape[stored->view.rank] = (int64_t)size;
        stored->view.rank++;
        elements *= (double)size;
        if (elements >= MAX_COUNT)
            return moec_fail(err, MOEC_BAD_INPUT, "shape has 2^53 elements or more");
    }
    stored->origin.elements = (uint64_t)elements;
    return MOEC_OK;
}

static moec_status parse_entry(const cJSON *entry, moec_arena *arena, stored_tensor *stored,
                               moec_error *err)
{
    const char *dtype_name = cJSON_GetStringValue(json_member(entry, "dtype"));
    if (!dtype_name)
        return moec_fail(err, MOEC_BAD_INPUT, "dtype is not a string");
    MOEC_TRY(parse_shape(json_member(entry, "shape"), stored, err));

    const cJSON *offsets = json_member(entry, "data_offsets");
    uint64_t begin = 0;
    uint64_t end = 0;
    if (!cJSON_IsArray(offsets) || cJSON_GetArraySize(offsets) != 2 ||
        !read_count(cJSON_GetArrayItem(offsets, 0), &begin) ||
        !read_count(cJSON_GetArrayItem(offsets, 1), &end) || end < begin)
        return moec_fail(err, MOEC_BAD_INPUT, "data_offsets is not [begin, end]");
    stored->origin.file_offset = begin;
    stored->bytes = end - begin;

    /* The format gains types. A new one is an error only when a model needs that tensor. */
    const dtype_row *row = find_dtype(dtype_name);
    if (row && stored->origin.elements * row->bits != stored->bytes * 8)
        return moec_fail(err, MOEC_BAD_INPUT, "%llu elements of %s do not take %llu bytes",
                         (unsigned long long)stored->origin.elements, dtype_name,
                         (unsigned long long)stored->bytes);
    stored->view.dtype = row ? row->dtype : DTYPE_OTHER;
    stored->dtype_name = row ? row->name : arena_copy(arena, dtype_name, strlen(dtype_name));
    stored->view.name = arena_copy(arena, entry->string, strlen(entry->string));
    return stored->dtype_name && stored->view.name ? MOEC_OK : moec_out_of_memory(err);
}

static int compare_places(const void *left, const void *right)
{
    const stored_tensor *a = left;
    const stored_tensor *b = right;
    if (a->origin.file_offset != b->origin.file_offset)
        return a->origin.file_offset < b->origin.file_offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Checks that the tensors tile the data, and makes their offsets count from the file's start. */
static moec_status place_tensors(stored_tensor *tensors, size_t count, uint64_t data_start,
                                 uint64_t file_size, moec_error *err)
{
    qsort(tensors, count, sizeof *tensors, compare_places);
    uint64_t end = data_start;
    for (size_t i = 0; i < count; i++) {
        tensors[i].origin.file_offset += data_start;
        uint64_t begin = tensors[i].origin.file_offset;
        if (begin != end)
            return moec_fail(err, MOEC_BAD_INPUT, "tensor %s %s", tensors[i].view.name,
                             begin < end ? "overlaps another" : "follows a gap in the data");
        end += tensors[i].bytes;
    }
    if (end != file_size)
        return moec_fail(err, MOEC_BAD_INPUT, "%s: %llu bytes, but its header describes %llu",
                         end > file_size ? "truncated" : "too long", (unsigned long long)file_size,
                         (unsigned long long)end);
    return MOEC_OK;
}

static moec_status parse_entries(const cJSON *root, const shard *file, moec_arena *arena,
                                 moec_bytes *out_tensors, moec_error *err)
{
    for (const cJSON *entry = root->child; entry; entry = entry->next) {
        if (strcmp(entry->string, "__metadata__") == 0)
            continue;
        stored_tensor stored = {.origin.file = file};
        moec_status status = parse_entry(entry, arena, &stored, err);
        if (status != MOEC_OK) {
            moec_error_prefix(err, "tensor %s", entry->string);
            return status;
        }
        bytes_append(out_tensors, &stored, sizeof stored);
    }
    return bytes_check(out_tensors, err);
}

static moec_status parse_header(const moec_bytes *header, const shard *file, uint64_t file_size,
                                moec_arena *arena, moec_bytes *out_tensors, moec_error *err)
{
    cJSON *root = NULL;
    moec_status status = json_parse(header->data, header->size, &root, err);
    if (status != MOEC_OK) {
        moec_error_prefix(err, "damaged header");
        return status;
    }
    size_t start = out_tensors->size;
    bytes_append(out_tensors, "", 0); /* Gives the list an address even when it stays empty. */
    status = cJSON_IsObject(root) ? parse_entries(root, file, arena, out_tensors, err)
                                  : moec_fail(err, MOEC_BAD_INPUT, "the header is no JSON object");
    cJSON_Delete(root);
    if (status != MOEC_OK)
        return status;
    return place_tensors((stored_tensor *)(out_tensors->data + start),
                         (out_tensors->size - start) / sizeof(stored_tensor),
                         LENGTH_BYTES + header->size, file_size, err);
}

/* Names what people most often have in place of weights. */
static const char *what_it_is_instead(const char *start)
{
    static const char *const lookalikes[][2] = {
        {FILE_LFS_POINTER, "a Git LFS pointer, not the weights: run `git lfs pull` there"},
        {"GGUF", "a GGUF file, not safetensors"},
        {"PK\3\4", "a zip archive or PyTorch pickle, not safetensors"},
        {"<!DOCTYPE", "a web page, not safetensors: download it again"},
        {"<!doctype", "a web page, not safetensors: download it again"},
    };
    for (size_t i = 0; i < MOEC_COUNT(lookalikes); i++)
        if (strncmp(start, lookalikes[i][0], strlen(lookalikes[i][0])) == 0)
            return lookalikes[i][1];
    return "not a safetensors file: it does not start with a header of at most 100,000,000 bytes";
}

static moec_status read_header_size(const shard *file, uint64_t file_size, uint64_t *out_size,
                                    moec_error *err)
{
    char start[32] = {0};
    size_t start_size = MOEC_MIN(file_size, sizeof start - 1);
    MOEC_TRY(file_read_at(file->descriptor, file->path, 0, start_size, start, err));
    memcpy(out_size, start, LENGTH_BYTES);
    if (*out_size > MAX_HEADER_BYTES || (*out_size == 0 && file_size >= LENGTH_BYTES))
        return moec_fail(err, MOEC_BAD_INPUT, "%s: %s", file->path, what_it_is_instead(start));
    if (LENGTH_BYTES + *out_size > file_size)
        return moec_fail(err, MOEC_BAD_INPUT, "%s: truncated: %llu bytes, the header needs %llu",
                         file->path, (unsigned long long)file_size,
                         (unsigned long long)(LENGTH_BYTES + *out_size));
    return MOEC_OK;
}

moec_status safetensors_read_header(const shard *file, uint64_t file_size, moec_arena *arena,
                                    moec_bytes *out_tensors, moec_error *err)
{
    uint64_t size = 0;
    MOEC_TRY(read_header_size(file, file_size, &size, err));
    moec_bytes header = {0};
    if (!bytes_extend(&header, size))
        return moec_out_of_memory(err);
    moec_status status =
        file_read_at(file->descriptor, file->path, LENGTH_BYTES, size, header.data, err);
    if (status == MOEC_OK) {
        status = parse_header(&header, file, file_size, arena, out_tensors, err);
        if (status != MOEC_OK)
            moec_error_prefix(err, "%s", file->path);
    }
    bytes_free(&header);
    return status;
}
