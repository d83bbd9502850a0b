#include "compiler/checkpoint/checkpoint.h"
#include "runtime/base/numbers.h"
#include "tests/base/scratch.h"

enum {
    COUNT = 50000
};

static const tensor_request requests[] = {
    {"blocks", PACKED_U8, {1 << 20, 1 << 20}, 0, 255},
    {"scales", PACKED_U8, {1 << 20, 1 << 20}, 118, 121},
    {"weight", NOT_PACKED, {1 << 20, 1 << 20}, -0.02F, 0.03F},
};
static const uint64_t FAR_OFFSET = (1ULL << 33) + 3;
static moec_error err;

/* From a new checkpoint each time. */
static void read_random(const tensor_request *request, uint64_t first, size_t count, float *out)
{
    static uint8_t bytes[COUNT];
    checkpoint *source = NULL;
    const tensor *found = NULL;
    assert_int_equal(checkpoint_open_random(&source, &err), MOEC_OK);
    assert_int_equal(checkpoint_require(source, request, &found, &err), MOEC_OK);
    assert_int_equal(request->packed ? tensor_read_bytes(found, first, count, bytes, &err)
                                     : tensor_read_floats(found, first, count, out, &err),
                     MOEC_OK);
    for (size_t i = 0; request->packed && i < count; i++)
        out[i] = bytes[i];
    checkpoint_close(source);
}

static void elements_depend_on_name_and_offset_but_not_on_how_reads_are_cut(void **state)
{
    (void)state;
    static float whole[COUNT];
    static float other[COUNT];
    for (size_t kind = 0; kind < MOEC_COUNT(requests); kind++) {
        tensor_request request = requests[kind];
        read_random(&request, FAR_OFFSET, COUNT, whole);
        for (size_t done = 0, step = 0; done < COUNT; step++) {
            size_t size = MOEC_MIN(mix_bits(step) % (step % 16 ? 20 : 5000), COUNT - done);
            read_random(&request, FAR_OFFSET + done, size, other + done);
            done += size;
        }
        assert_memory_equal(whole, other, sizeof whole);
        read_random(&request, (uint32_t)FAR_OFFSET, COUNT, other);
        assert_memory_not_equal(whole, other, sizeof whole);
        request.name = "renamed";
        read_random(&request, FAR_OFFSET, COUNT, other);
        assert_memory_not_equal(whole, other, sizeof whole);
    }
}

static void elements_fill_their_range_evenly_and_stay_inside(void **state)
{
    (void)state;
    static float values[COUNT];
    for (size_t kind = 0; kind < MOEC_COUNT(requests); kind++) {
        const tensor_request *request = &requests[kind];
        float width = request->random_high - request->random_low + (request->packed ? 1.0F : 0.0F);
        int quarters[4] = {0};
        read_random(request, 0, COUNT, values);
        for (size_t i = 0; i < COUNT; i++) {
            assert_true(values[i] >= request->random_low && values[i] <= request->random_high);
            quarters[MOEC_MIN((int)(4 * (values[i] - request->random_low) / width), 3)]++;
        }
        for (size_t i = 0; i < MOEC_COUNT(quarters); i++)
            assert_in_range(quarters[i], COUNT / 4 - 500, COUNT / 4 + 500);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elements_depend_on_name_and_offset_but_not_on_how_reads_are_cut),
        cmocka_unit_test(elements_fill_their_range_evenly_and_stay_inside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
