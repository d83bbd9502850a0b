/* A compiled plan opens from inside another file, and not when it is cut or changed. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/base/numbers.h"
#include "tests/embedding/host.h"

enum {
    ODD_OFFSET = 1001,
    /* tests/plan/ tries every byte of a smaller plan; $MOEC_EVERY_BYTE does so here. */
    USUAL_STRIDE = 397,
};

/* The plan, after ODD_OFFSET other bytes. */
typedef struct {
    moec_bytes plan;
    int descriptor;
} image;

static void write_image(const image *self, size_t offset, const void *data, size_t size)
{
    moec_error err;
    assert_int_equal(
        file_write_at(self->descriptor, "image", ODD_OFFSET + offset, data, size, &err), MOEC_OK);
}

static int make_image(void **state)
{
    static image made;
    moec_error err;
    made = (image){.descriptor = memfd_create("image", MFD_CLOEXEC)};
    assert_int_equal(file_read(host_plan_path(), &made.plan, &err), MOEC_OK);
    write_image(&made, 0, made.plan.data, made.plan.size);
    *state = &made;
    return 0;
}

static int drop_image(void **state)
{
    image *self = *state;
    bytes_free(&self->plan);
    return close(self->descriptor);
}

static size_t stride(void)
{
    return getenv("MOEC_EVERY_BYTE") ? 1 : USUAL_STRIDE;
}

static void expect_refusal(int descriptor, uint64_t offset, moerun_status status, const char *words)
{
    moerun_plan *plan = NULL;
    moerun_error err;
    assert_int_equal(moerun_open_descriptor(descriptor, offset, &plan, &err), status);
    assert_null(plan);
    if (!strstr(err.message, words))
        fail_msg("'%s' lacks '%s'", err.message, words);
}

static void a_plan_inside_a_file_answers_as_its_own_file_does(void **state)
{
    const image *self = *state;
    write_image(self, self->plan.size, "what follows", 12);
    int descriptor = dup(self->descriptor);
    assert_int_equal(lseek(descriptor, 7, SEEK_SET), 7);
    moerun_plan *plans[2];
    assert_int_equal(moerun_open_descriptor(descriptor, ODD_OFFSET, &plans[0], NULL), MOERUN_OK);
    assert_int_equal(close(descriptor), 0);
    assert_int_equal(moerun_open(host_plan_path(), &plans[1], NULL), MOERUN_OK);

    host_reply replies[2] = {0};
    for (int i = 0; i < 2; i++)
        assert_int_equal(host_answer(plans[i], 1, &replies[i], NULL), MOERUN_OK);
    assert_true(host_replies_agree(&replies[0], &replies[1]));
    assert_int_equal(moerun_verify(plans[0], NULL, NULL, NULL, NULL), MOERUN_OK);
    assert_int_equal(lseek(self->descriptor, 0, SEEK_CUR), 7);
    moerun_close(plans[0]);
    moerun_close(plans[1]);
}

static void a_wrong_descriptor_or_offset_is_named(void **state)
{
    const image *self = *state;
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    expect_refusal(ends[0], 0, MOERUN_IO, "neither a regular file nor a block device");
    close(ends[0]);
    close(ends[1]);
    expect_refusal(-1, 0, MOERUN_IO, "descriptor -1");
    expect_refusal(self->descriptor, 0, MOERUN_BAD_PLAN, "at byte 0: not a plan");
    expect_refusal(self->descriptor, UINT64_MAX, MOERUN_BAD_ARGUMENT, "the file has only");
}

static void a_descriptor_that_cannot_be_read_is_named(void **state)
{
    (void)state;
    static const int FLAGS[] = {O_WRONLY, O_PATH, O_DIRECT};
    for (size_t i = 0; i < MOEC_COUNT(FLAGS); i++) {
        int descriptor = open(host_plan_path(), FLAGS[i] | O_CLOEXEC);
        if (descriptor < 0 && FLAGS[i] == O_DIRECT)
            continue; /* Not every file system has it. */
        expect_refusal(descriptor, 0, MOERUN_BAD_ARGUMENT, "open for reading, without O_DIRECT");
        close(descriptor);
    }
}

static void a_missing_path_is_an_error(void **state)
{
    (void)state;
    moerun_plan *plan = NULL;
    assert_int_equal(moerun_open(NULL, &plan, NULL), MOERUN_BAD_ARGUMENT);
    assert_int_equal(moerun_open("", &plan, NULL), MOERUN_NOT_FOUND);
}

static void a_plan_that_is_cut_short_is_refused(void **state)
{
    const image *self = *state;
    for (off_t size = (off_t)self->plan.size - 1; size >= 0; size -= (off_t)stride()) {
        assert_int_equal(ftruncate(self->descriptor, ODD_OFFSET + size), 0);
        expect_refusal(self->descriptor, ODD_OFFSET, MOERUN_BAD_PLAN,
                       size < 8 ? "not a plan" : "truncated");
    }
}

static void a_plan_that_is_cut_after_opening_fails_its_load(void **state)
{
    const image *self = *state;
    moerun_plan *plan = NULL;
    moerun_engine *engine = NULL;
    assert_int_equal(moerun_open_descriptor(self->descriptor, ODD_OFFSET, &plan, NULL), MOERUN_OK);
    assert_int_equal(ftruncate(self->descriptor, ODD_OFFSET + 5000), 0);
    assert_int_equal(host_load(plan, &engine, NULL), MOERUN_IO);
    moerun_close(plan);
}

static void a_changed_byte_is_refused_by_the_end_of_the_load(void **state)
{
    const image *self = *state;
    for (size_t at = 0; at < self->plan.size; at += stride()) {
        char changed = (char)(self->plan.data[at] ^ (1 + mix_bits(at) % 255));
        write_image(self, at, &changed, 1);
        moerun_plan *plan = NULL;
        moerun_engine *engine = NULL;
        moerun_status status = moerun_open_descriptor(self->descriptor, ODD_OFFSET, &plan, NULL);
        if (status == MOERUN_OK)
            status = host_load(plan, &engine, NULL);
        bool is_in_version = at >= 8 && at < 12;
        assert_true(status == MOERUN_BAD_PLAN || (is_in_version && status == MOERUN_UNSUPPORTED));
        moerun_close(plan);
        write_image(self, at, &self->plan.data[at], 1);
    }
}

static bool count_call(void *calls, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)done_bytes;
    (void)total_bytes;
    ++*(int *)calls;
    return true;
}

static void too_small_a_budget_is_refused_before_a_weight_is_read(void **state)
{
    const image *self = *state;
    moerun_plan *plan = NULL;
    moerun_engine *engine = NULL;
    assert_int_equal(moerun_open_descriptor(self->descriptor, ODD_OFFSET, &plan, NULL), MOERUN_OK);
    assert_int_equal(ftruncate(self->descriptor, 0), 0);
    int calls = 0;
    moerun_load_options options = {.size = sizeof options,
                                   .memory = moerun_describe_plan(plan)->weight_bytes,
                                   .progress = count_call,
                                   .progress_context = &calls};
    assert_int_equal(moerun_load(plan, &options, &engine, NULL), MOERUN_NO_MEMORY);
    assert_int_equal(calls, 0);
    moerun_close(plan);
}

#define WITH_IMAGE(test) cmocka_unit_test_setup_teardown(test, make_image, drop_image)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_IMAGE(a_plan_inside_a_file_answers_as_its_own_file_does),
        WITH_IMAGE(a_wrong_descriptor_or_offset_is_named),
        cmocka_unit_test(a_descriptor_that_cannot_be_read_is_named),
        cmocka_unit_test(a_missing_path_is_an_error),
        WITH_IMAGE(a_plan_that_is_cut_short_is_refused),
        WITH_IMAGE(a_plan_that_is_cut_after_opening_fails_its_load),
        WITH_IMAGE(a_changed_byte_is_refused_by_the_end_of_the_load),
        WITH_IMAGE(too_small_a_budget_is_refused_before_a_weight_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
