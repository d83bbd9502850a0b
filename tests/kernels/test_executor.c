/* The CUDA executor's transfers, and probe.cu. */
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/cuda/staging.h"
#include "tests/kernels/rig.h"

enum {
    VOCABULARY = 160001, /* The token states are then a few times the staging ring. */
    BUFFER = PLAN_BUFFER_TOKEN_STATES,
};

static int load(void **state)
{
    model_shape usual = shape;
    shape.hidden = 64;
    test_rig *rig = *state = rig_start(VOCABULARY);
    rig_add_head(rig);
    shape = usual;
    rig_load(rig, (bucket_list){{1}, 1}, (bucket_list){{64}, 1}, NULL);
    return 0;
}

static void weights_arrive_as_the_plan_holds_them(void **state)
{
    const test_rig *rig = *state;
    const plan_file *plan = rig->plan;
    static char stored[PLAN_MAX_EXTENT_BYTES];
    assert_true(plan->extent_count > 4); /* So that a reader reuses its pinned memory. */
    for (size_t i = 0; i < plan->extent_count; i++) {
        size_t size = plan->extents[i].bytes;
        assert_ok(plan_read_extent(plan, i, stored, &err));
        char *loaded = rig_read(rig, PLAN_BUFFER_WEIGHTS, plan->extent_offsets[i], size);
        assert_int_equal(memcmp(loaded, stored, size), 0);
        free(loaded);
    }
}

static void a_transfer_larger_than_the_ring_comes_back_whole(void **state)
{
    const test_rig *rig = *state;
    size_t size = rig->buffer_bytes[BUFFER] - 3;
    char *written = malloc(size);
    assert_non_null(written);
    for (size_t i = 0; i < size; i++)
        written[i] = (char)(i % 251);
    rig_write(rig, BUFFER, 3, written, size);
    char *read = rig_read(rig, BUFFER, 3, size);
    assert_int_equal(memcmp(read, written, size), 0);
    free(read);
    free(written);
}

/* Each step overwrites what the step before reads, while several marks are outstanding. */
static void reads_see_the_writes_before_them_and_no_later_ones(void **state)
{
    enum {
        STEPS = 200,
        MOST_BYTES = 900000
    };
    static char written[MOST_BYTES];
    static char read[EXECUTOR_MAX_MARKS][MOST_BYTES];
    executor *runner = ((test_rig *)*state)->runner;
    uint64_t marks[STEPS];
    for (int step = 0; step < STEPS + EXECUTOR_MAX_MARKS; step++) {
        int old = step - EXECUTOR_MAX_MARKS;
        if (old >= 0) {
            size_t old_size = mix_bits(old) % MOST_BYTES;
            assert_ok(runner->call->wait(runner, marks[old], &err));
            memset(written, old, old_size);
            assert_int_equal(memcmp(read[old % EXECUTOR_MAX_MARKS], written, old_size), 0);
        }
        if (step >= STEPS)
            continue;
        size_t size = mix_bits(step) % MOST_BYTES;
        memset(written, step, size);
        rig_write(*state, BUFFER, 0, written, size);
        assert_ok(
            runner->call->read(runner, BUFFER, 0, size, read[step % EXECUTOR_MAX_MARKS], &err));
        assert_ok(runner->call->mark(runner, &marks[step], &err));
    }
}

/* Such reads are relayed through slots, and the steps under way have more reads than there are. */
static void small_reads_keep_their_values_while_later_steps_run(void **state)
{
    enum {
        STEPS = 60,
        MOST_READS = STAGING_RELAY_SLOTS
    };
    static uint32_t words[STEPS][MOST_READS];
    executor *runner = ((test_rig *)*state)->runner;
    uint64_t marks[STEPS];
    for (uint32_t step = 0; step < STEPS + EXECUTOR_MAX_MARKS; step++) {
        if (step >= EXECUTOR_MAX_MARKS) {
            uint32_t old = step - EXECUTOR_MAX_MARKS;
            assert_ok(runner->call->wait(runner, marks[old], &err));
            for (uint32_t i = 0; i < mix_bits(old) % MOST_READS; i++)
                assert_int_equal(words[old][i], old * MOST_READS + i);
        }
        if (step >= STEPS)
            continue;
        for (uint32_t i = 0; i < mix_bits(step) % MOST_READS; i++) {
            uint32_t word = step * MOST_READS + i;
            rig_write(*state, BUFFER, 0, &word, sizeof word);
            assert_ok(runner->call->read(runner, BUFFER, 0, sizeof word, &words[step][i], &err));
        }
        assert_ok(runner->call->mark(runner, &marks[step], &err));
    }
}

static void any_number_of_reads_may_precede_a_mark(void **state)
{
    static uint32_t words[3 * STAGING_MAX_READS];
    executor *runner = ((test_rig *)*state)->runner;
    for (uint32_t i = 0; i < MOEC_COUNT(words); i++) {
        rig_write(*state, BUFFER, 0, &i, sizeof i);
        assert_ok(runner->call->read(runner, BUFFER, 0, sizeof i, &words[i], &err));
    }
    free(rig_read(*state, BUFFER, 0, 0));
    for (uint32_t i = 0; i < MOEC_COUNT(words); i++)
        assert_int_equal(words[i], i);
}

static void a_transfer_past_its_buffer_is_refused(void **state)
{
    const test_rig *rig = *state;
    moec_error err;
    uint64_t last = rig->buffer_bytes[BUFFER] - 1;
    assert_int_equal(rig->runner->call->write(rig->runner, BUFFER, last, "ab", 2, &err),
                     MOEC_INTERNAL);
}

static void the_probe_stays_within_the_weights_and_records_its_time(void **state)
{
    const test_rig *rig = *state;
    const plan_program *probe = rig_find(rig, PLAN_PROGRAM_PROBE, 1);
    uint64_t offset = rig->plan->launches[probe->first_launch].clock * sizeof(uint64_t);
    rig_write(rig, PLAN_BUFFER_CLOCKS, offset, &(uint64_t){0}, sizeof(uint64_t));
    rig_run(rig, probe);
    uint64_t *time = rig_read(rig, PLAN_BUFFER_CLOCKS, offset, sizeof *time);
    assert_int_not_equal(*time, 0);
    free(time);
}

int test_executor(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_arrive_as_the_plan_holds_them),
        cmocka_unit_test(a_transfer_larger_than_the_ring_comes_back_whole),
        cmocka_unit_test(reads_see_the_writes_before_them_and_no_later_ones),
        cmocka_unit_test(small_reads_keep_their_values_while_later_steps_run),
        cmocka_unit_test(any_number_of_reads_may_precede_a_mark),
        cmocka_unit_test(a_transfer_past_its_buffer_is_refused),
        cmocka_unit_test(the_probe_stays_within_the_weights_and_records_its_time),
    };
    return cmocka_run_group_tests_name("executor", tests, load, rig_close);
}
