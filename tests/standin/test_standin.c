/* The stand-in runs a sound kernel, and names each kind of mistake in kernels/faulty.cu. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compiler/nvrtc/cubin.h"
#include "tests/standin/device.h"

enum {
    THREADS = 64,
    BLOCKS = 5,
    LAUNCHES = 3,
    STAGE_WORDS = BLOCKS * THREADS,
    RESULT_AT = LAUNCHES * STAGE_WORDS,
    COUNTER_AT = RESULT_AT + STAGE_WORDS,
    WORD_COUNT = COUNTER_AT + 2 + LAUNCHES * BLOCKS,
    SEEDS = 8,
};

typedef struct {
    const char *claim;
    const char *phrase; /* In the report. */
} mistake;

/* Variants 1 and up. */
static const mistake mistakes[] = {
    {"a_missing_barrier_before_a_read_is_reported", "with no barrier since"},
    {"a_missing_barrier_before_a_write_is_reported", "with no barrier since"},
    {"a_missing_wait_for_a_copy_is_reported", "has not waited for its copy"},
    {"a_wait_for_too_few_copies_is_reported", "has not waited for its copy"},
    {"racing_writes_of_different_values_are_reported", "wrote another value"},
    {"a_write_past_global_memory_is_reported", "of buffer 0 (5188 bytes)"},
    {"a_write_past_shared_memory_is_reported", "byte 272 of shared memory (272 bytes)"},
    {"a_misaligned_load_is_reported", "misaligned"},
    {"a_shuffle_in_a_branch_is_a_deadlock", "this lane waits at the block's barrier"},
    {"an_arrival_without_a_barrier_is_reported", "of another block wrote"},
    {"a_read_of_another_blocks_write_is_reported", "of another block wrote"},
    {"a_write_before_the_wait_is_reported", "written before the wait"},
    {"a_read_of_the_previous_launch_before_the_wait_is_reported", "that was launch 1"},
    {"an_early_start_leaves_the_launch_before_unfinished", "that was launch 2"},
    {"an_overlapping_launch_that_never_waits_is_reported", "no thread waited"},
    {"a_shift_by_the_width_is_reported", "shift by"},
    {"a_missing_wait_for_a_phase_is_reported", "with no barrier since"},
    {"a_barrier_with_too_few_arrivals_is_a_deadlock", "deadlock at a barrier in shared memory"},
    {"a_wait_for_another_blocks_count_is_reported", "used before the wait for the launch"},
    {"a_count_without_a_barrier_is_reported", "used before the wait for the launch"},
    {"a_wait_for_too_low_a_count_is_reported", "the previous launch counts to 1"},
};

static test_device device;
static module_kernel kernel;
static uint32_t words[WORD_COUNT];
static char report[4096];

/* Leaves what the stand-in printed in `report`. */
static moec_status run_variant(size_t variant, int seed)
{
    char text[16];
    snprintf(text, sizeof text, "%d", seed);
    setenv("MOEC_STANDIN_SEED", text, 1);
    for (uint32_t i = 0; i < WORD_COUNT; i++)
        words[i] = i < STAGE_WORDS ? i : 0;

    FILE *log = tmpfile();
    assert_non_null(log);
    int standard_error = dup(STDERR_FILENO);
    dup2(fileno(log), STDERR_FILENO);
    moec_error err;
    test_run run = {variant, LAUNCHES, BLOCKS, words, WORD_COUNT};
    moec_status status = run_test_kernel(&kernel, &run, &err);
    dup2(standard_error, STDERR_FILENO);
    close(standard_error);
    rewind(log);
    report[fread(report, 1, sizeof report - 1, log)] = '\0';
    fclose(log);
    return status;
}

static void a_sound_kernel_gives_its_result_under_every_seed(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        moec_status status = run_variant(0, seed);
        assert_string_equal(report, "");
        assert_int_equal(status, MOEC_OK);
        uint32_t total = 0;
        for (uint32_t i = 0; i < STAGE_WORDS; i++) {
            assert_int_equal(words[RESULT_AT + i], (i ^ (THREADS - 1)) + LAUNCHES);
            total += i % THREADS == 0 ? words[RESULT_AT + i] : 0;
        }
        assert_int_equal(words[COUNTER_AT], 0);
        assert_int_equal(words[COUNTER_AT + 1], total);
    }
}

static void unwritten_shared_memory_holds_poison(void **state)
{
    (void)state;
    assert_int_equal(run_variant(MOEC_COUNT(mistakes) + 1, 0), MOEC_OK);
    assert_int_equal(words[STAGE_WORDS], 0x7fff7fff);
}

static void a_report_names_the_kernel_and_the_line(void **state)
{
    (void)state;
    assert_int_equal(run_variant(1, 0), MOEC_DEVICE);
    assert_non_null(strstr(report, "stand-in: faulty-"));
    assert_non_null(strstr(report, "reverse_row"));
    assert_non_null(strstr(report, ".cu:"));
}

/* NVRTC 13.0 makes one of these for wrappers.cu, and an H100 then stops. */
static void an_illegal_copy_instruction_is_found_and_never_shipped(void **state)
{
    (void)state;
    static const uint64_t illegal[2] = {0x0180000008057dae, 0x000fe8000b901c40};
    static const uint64_t padding[2] = {0x0000000000007918, 0x000fc00000000000};
    moec_bytes cubin = compile_test_kernel(&device, "wrappers", "wrappers_kernel").cubin;
    assert_false(cubin_has_broken_copy(&cubin));
    char *instruction = memmem(cubin.data, cubin.size, padding, sizeof padding);
    assert_non_null(instruction);
    memcpy(instruction, illegal, sizeof illegal);
    assert_true(cubin_has_broken_copy(&cubin));
    bytes_free(&cubin);
}

static void mistake_is_reported(void **state)
{
    const mistake *made = *state;
    for (int seed = 0; seed < SEEDS; seed++) {
        assert_int_equal(run_variant(made - mistakes + 1, seed), MOEC_DEVICE);
        if (!strstr(report, made->phrase))
            fail_msg("with seed %d the report was: %s", seed, report);
    }
}

int main(void)
{
    use_standin();
    if (!test_device_open(&device))
        return EXIT_SKIPPED;
    kernel = compile_test_kernel(&device, "faulty", "faulty_kernel");
    struct CMUnitTest tests[4 + MOEC_COUNT(mistakes)] = {
        cmocka_unit_test(a_sound_kernel_gives_its_result_under_every_seed),
        cmocka_unit_test(unwritten_shared_memory_holds_poison),
        cmocka_unit_test(a_report_names_the_kernel_and_the_line),
        cmocka_unit_test(an_illegal_copy_instruction_is_found_and_never_shipped),
    };
    for (size_t i = 0; i < MOEC_COUNT(mistakes); i++)
        tests[4 + i] = (struct CMUnitTest){mistakes[i].claim, mistake_is_reported,
                                           .initial_state = (void *)&mistakes[i]};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    bytes_free(&kernel.cubin);
    test_device_close(&device);
    return failures;
}
