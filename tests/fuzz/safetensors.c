/* The safetensors reader: whatever header it accepts, each tensor can be read from the file.
 *
 * An input is a file. One that starts with a brace lacks only the header's length, and has a NUL
 * after the header, so that the header may grow and shrink. */
#include "compiler/checkpoint/safetensors.h"
#include "runtime/base/numbers.h"
#include "tests/fuzz/fuzz.h"

static moec_bytes file_for(const uint8_t *data, size_t size)
{
    moec_bytes file = {0};
    const uint8_t *end = size > 0 && data[0] == '{' ? memchr(data, 0, size) : NULL;
    if (!end) {
        bytes_append(&file, data, size);
        return file;
    }
    uint64_t header_bytes = (uint64_t)(end - data);
    bytes_append(&file, &header_bytes, sizeof header_bytes);
    bytes_append(&file, data, header_bytes);
    bytes_append(&file, end + 1, size - header_bytes - 1);
    return file;
}

static void read_last_element(const stored_tensor *stored, uint64_t file_bytes)
{
    FUZZ_EXPECT(stored->origin.file_offset + stored->bytes <= file_bytes);
    tensor view = stored->view;
    view.origin = &stored->origin;
    if (view.dtype == DTYPE_OTHER || stored->origin.elements == 0)
        return;
    uint64_t last = stored->origin.elements - 1;
    uint8_t bytes[sizeof(int64_t)];
    uint16_t value = 0;
    moec_error err;
    moec_status status = !tensor_holds_numbers(&view)
                             ? tensor_read_bytes(&view, last, 1, bytes, &err)
                             : tensor_read_bf16(&view, last, 1, &value, &err);
    FUZZ_EXPECT(status == MOEC_OK);
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    moec_bytes content = file_for(data, size);
    shard file = {"input", "input", fuzz_file(content.data, content.size)};
    moec_arena arena = {0};
    moec_bytes tensors = {0};
    moec_error err = {{0}};
    bool accepted =
        fuzz_accepted(safetensors_read_header(&file, content.size, &arena, &tensors, &err), &err);
    for (size_t i = 0; accepted && i < tensors.size / sizeof(stored_tensor); i++)
        read_last_element((const stored_tensor *)tensors.data + i, content.size);
    bytes_free(&tensors);
    bytes_free(&content);
    arena_free(&arena);
    return accepted;
}

bool fuzz_seed(size_t index, moec_bytes *out_input)
{
    static const char header[] = "{`__metadata__`:{`format`:`pt`},"
                                 "`a`:{`dtype`:`BF16`,`shape`:[2,2],`data_offsets`:[0,8]},"
                                 "`b`:{`dtype`:`U8`,`shape`:[1,2,1,2,1],`data_offsets`:[8,12]},"
                                 "`c`:{`dtype`:`F32`,`shape`:[],`data_offsets`:[12,16]},"
                                 "`d`:{`dtype`:`F16`,`shape`:[0],`data_offsets`:[16,16]},"
                                 "`e`:{`dtype`:`I64`,`shape`:[1],`data_offsets`:[16,24]},"
                                 "`f`:{`dtype`:`I32`,`shape`:[1],`data_offsets`:[24,28]},"
                                 "`g`:{`dtype`:`F8_E4M3`,`shape`:[4],`data_offsets`:[28,32]}}";
    if (index > 1)
        return false;
    uint64_t header_bytes = strlen(header);
    bool is_whole_file = index == 0;
    if (is_whole_file)
        bytes_append(out_input, &header_bytes, sizeof header_bytes);
    fuzz_append_json(out_input, header);
    bytes_extend(out_input, is_whole_file ? 32 : 33);
    return true;
}
