/* Reads elements, converting them to the type that the caller wants. */
#include <string.h>

#include "compiler/checkpoint/origin.h"
#include "runtime/base/file.h"
#include "runtime/base/numbers.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

enum {
    PIECE_ELEMENTS = 8192
};

static float f16_to_float(uint16_t half)
{
    /* Placed in a float's fields, a half's magnitude is 2^112 too small, subnormals included. */
    uint32_t bits = (uint32_t)(half & 0x7fffU) << 13;
    if ((half & 0x7c00U) == 0x7c00U)
        bits |= 0x7f800000U;
    float magnitude;
    memcpy(&magnitude, &bits, sizeof magnitude);
    magnitude *= 0x1p112F;
    return half & 0x8000U ? -magnitude : magnitude;
}

/* Element `index` of a tensor's own BF16, F16 or F8_E8M0. */
static float narrow_to_float(tensor_dtype dtype, const uint16_t *stored, size_t index)
{
    if (dtype != DTYPE_F8_E8M0)
        return dtype == DTYPE_F16 ? f16_to_float(stored[index]) : bf16_to_float(stored[index]);
    return e8m0_to_float(((const uint8_t *)stored)[index]);
}

static moec_status check_read(const tensor *source, bool packed, uint64_t first, size_t count,
                              moec_error *err)
{
    uint64_t elements = source->origin->elements;
    if (tensor_holds_numbers(source) == packed && source->dtype != DTYPE_F8_E8M0)
        return moec_fail(err, MOEC_INTERNAL, "tensor %s cannot be read as %s", source->name,
                         packed ? "bytes" : "numbers");
    if (first > elements || count > elements - first)
        return moec_fail(
            err, MOEC_INTERNAL, "tensor %s: cannot read %zu elements from %llu on: it has %llu",
            source->name, count, (unsigned long long)first, (unsigned long long)elements);
    return MOEC_OK;
}

/* The elements in the tensor's own type. */
static moec_status read_stored(const tensor *source, uint64_t first, size_t count, void *out_data,
                               moec_error *err)
{
    static const size_t element_bytes[] = {
        [DTYPE_BF16] = 2, [DTYPE_F16] = 2,     [DTYPE_F32] = 4,     [DTYPE_U8] = 1, [DTYPE_I32] = 4,
        [DTYPE_I64] = 8,  [DTYPE_F8_E4M3] = 1, [DTYPE_F8_E8M0] = 1, [DTYPE_I8] = 1};
    const tensor_origin *origin = source->origin;
    size_t width = element_bytes[source->dtype];
    if (count == 0)
        return MOEC_OK;
    if (origin->file)
        return file_read_at(origin->file->descriptor, origin->file->path,
                            origin->file_offset + first * width, count * width, out_data, err);
    if (tensor_holds_numbers(source))
        random_bf16(&origin->random, first, count, out_data);
    else if (source->dtype == DTYPE_F8_E4M3)
        random_e4m3(&origin->random, first, count, out_data);
    else
        random_bytes(&origin->random, first * width, count * width, out_data);
    return MOEC_OK;
}

moec_status tensor_read_bytes(const tensor *packed, uint64_t first, size_t count,
                              uint8_t *out_bytes, moec_error *err)
{
    MOEC_TRY(check_read(packed, true, first, count, err));
    return read_stored(packed, first, count, out_bytes, err);
}

moec_status tensor_read_floats(const tensor *values, uint64_t first, size_t count,
                               float *out_values, moec_error *err)
{
    MOEC_TRY(check_read(values, false, first, count, err));
    if (values->dtype == DTYPE_F32)
        return read_stored(values, first, count, out_values, err);
    tensor_dtype dtype = values->dtype;
    uint16_t stored[PIECE_ELEMENTS];
    for (size_t done = 0; done < count; done += PIECE_ELEMENTS) {
        size_t piece = MOEC_MIN(count - done, (size_t)PIECE_ELEMENTS);
        MOEC_TRY(read_stored(values, first + done, piece, stored, err));
        for (size_t i = 0; i < piece; i++)
            out_values[done + i] = narrow_to_float(dtype, stored, i);
    }
    return MOEC_OK;
}

moec_status tensor_read_bf16(const tensor *values, uint64_t first, size_t count,
                             uint16_t *out_values, moec_error *err)
{
    MOEC_TRY(check_read(values, false, first, count, err));
    if (values->dtype == DTYPE_BF16)
        return read_stored(values, first, count, out_values, err);
    float wide[PIECE_ELEMENTS];
    for (size_t done = 0; done < count; done += PIECE_ELEMENTS) {
        size_t piece = MOEC_MIN(count - done, (size_t)PIECE_ELEMENTS);
        MOEC_TRY(tensor_read_floats(values, first + done, piece, wide, err));
        for (size_t i = 0; i < piece; i++)
            out_values[done + i] = float_to_bf16(wide[i]);
    }
    return MOEC_OK;
}
