#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runtime/base/numbers.h"
#include "tests/plan/sample_plan.h"

static void expect_refusal(const void *data, size_t size, moec_status expected, const char *words)
{
    plan_file *plan = NULL;
    moec_error err = {0};
    assert_int_equal(open_bytes(data, size, &plan, &err), expected);
    assert_null(plan);
    if (!strstr(err.message, words) || err.message[0] != '/' || strchr(err.message, '\n'))
        fail_msg("expected one line with the path and \"%s\": %s", words, err.message);
}

static plan_file *open_sealed(sample_plan *sample)
{
    sample_plan_seal(sample);
    plan_file *plan = NULL;
    moec_error err = {0};
    if (open_bytes(sample, sizeof *sample, &plan, &err) != MOEC_OK)
        fail_msg("%s", err.message);
    return plan;
}

#define EXPECT_REFUSAL_AFTER(change, status, words)                                                \
    do {                                                                                           \
        sample_plan sample;                                                                        \
        sample_plan_fill(&sample);                                                                 \
        (change);                                                                                  \
        sample_plan_seal(&sample);                                                                 \
        expect_refusal(&sample, sizeof sample, status, words);                                     \
    } while (0)
#define EXPECT_DAMAGE(field, value, words)                                                         \
    EXPECT_REFUSAL_AFTER(sample.metadata.field = (value), MOEC_BAD_PLAN, words)
#define EXPECT_TOO_NEW(field, value)                                                               \
    EXPECT_REFUSAL_AFTER(sample.field = (value), MOEC_UNSUPPORTED, "needs a newer moerun")

static void a_plan_gives_back_its_tables_weights_and_linked_arguments(void **state)
{
    (void)state;
    sample_plan sample;
    sample_plan_fill(&sample);
    plan_file *plan = open_sealed(&sample);
    assert_string_equal(plan->strings + plan->model->name, "tiny");
    assert_int_equal(plan->program_count, 2);
    assert_null(plan->tokenizer.data);
    assert_int_equal(plan->answers.tokens[1], 9);
    assert_true(plan->answers.logits[5] == 6);

    uint8_t extent[SAMPLE_EXTENT_BYTES];
    moec_error err;
    assert_int_equal(plan_read_extent(plan, 1, extent, &err), MOEC_OK);
    assert_memory_equal(extent, sample.weights[1], sizeof extent);

    uint64_t addresses[PLAN_BUFFER_CACHE + 1] = {[PLAN_BUFFER_WEIGHTS] = 5000};
    uint64_t arguments[2];
    plan_link_arguments(plan, &plan->launches[1], addresses, arguments);
    assert_int_equal(arguments[0], 5000 + SAMPLE_EXTENT_BYTES);
    assert_int_equal(arguments[1], SAMPLE_EXTENT_BYTES);
    plan_close(plan);
}

static void other_files_are_called_no_plan(void **state)
{
    (void)state;
    static const char long_file[2 * PLAN_HEADER_BYTES] = "GGUF";
    expect_refusal("", 0, MOEC_BAD_PLAN, "not a plan");
    expect_refusal("{}\n", 3, MOEC_BAD_PLAN, "not a plan");
    expect_refusal(long_file, sizeof long_file, MOEC_BAD_PLAN, "not a plan");
}

static void a_plan_cut_off_anywhere_is_called_truncated(void **state)
{
    (void)state;
    sample_plan sample;
    sample_plan_fill(&sample);
    for (size_t size = strlen(PLAN_MAGIC); size < sizeof sample; size++)
        expect_refusal(&sample, size, MOEC_BAD_PLAN, "truncated");
}

static void bytes_after_the_end_are_noticed(void **state)
{
    (void)state;
    static sample_plan samples[2];
    sample_plan_fill(&samples[0]);
    expect_refusal(samples, sizeof samples[0] + 1, MOEC_BAD_PLAN, "its header says");
}

static moec_status open_and_use(const sample_plan *sample)
{
    plan_file *plan = NULL;
    moec_error err;
    MOEC_TRY(open_bytes(sample, sizeof *sample, &plan, &err));
    uint64_t addresses[sizeof sample->metadata] = {0};
    for (size_t i = 0; i < plan->program_count; i++) {
        for (size_t k = 0; k < plan->programs[i].launch_count; k++) {
            size_t index = plan->programs[i].first_launch + k;
            assert_true(index < plan->launch_count);
            const plan_launch *launch = &plan->launches[index];
            assert_true(launch->kernel < plan->kernel_count);
            plan_string symbol = plan->kernels[launch->kernel].symbol;
            assert_true(symbol + strlen(plan->strings + symbol) < plan->string_bytes);
            char arguments[PLAN_MAX_ARGUMENT_BYTES];
            plan_link_arguments(plan, launch, addresses, arguments);
        }
    }
    moec_status status = MOEC_OK;
    uint8_t weights[sizeof sample->weights];
    for (size_t i = 0; i < plan->extent_count && status == MOEC_OK; i++)
        status = plan_read_extent(plan, i, weights + plan->extent_offsets[i], &err);
    plan_close(plan);
    return status;
}

static void a_flipped_bit_in_any_byte_is_noticed(void **state)
{
    (void)state;
    sample_plan sample;
    sample_plan_fill(&sample);
    assert_int_equal(open_and_use(&sample), MOEC_OK);
    for (size_t i = 0; i < sizeof sample; i++) {
        uint8_t bit = 1U << mix_bits(i) % 8;
        ((uint8_t *)&sample)[i] ^= bit;
        assert_int_not_equal(open_and_use(&sample), MOEC_OK);
        ((uint8_t *)&sample)[i] ^= bit;
    }
}

static void wrong_tables_under_right_checksums_are_refused_or_stay_in_bounds(void **state)
{
    (void)state;
    enum {
        TRIALS = 10000
    };
    static const uint32_t edges[] = {0, 1, 2, 3, 9, 16, 17, 255, 513, INT32_MAX, UINT32_MAX};
    int refused = 0;
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        sample_plan sample;
        sample_plan_fill(&sample);
        for (uint64_t change = 0; change <= trial % 3; change++) {
            uint64_t bits = mix_bits(trial * 3 + change);
            size_t word = bits % (sizeof sample.metadata / sizeof(uint32_t));
            memcpy((char *)&sample.metadata + word * sizeof(uint32_t),
                   &edges[(bits >> 32) % MOEC_COUNT(edges)], sizeof(uint32_t));
        }
        sample_plan_seal(&sample);
        refused += open_and_use(&sample) != MOEC_OK;
    }
    assert_in_range(refused, TRIALS / 10, TRIALS - TRIALS / 100);
}

static void each_index_out_of_bounds_is_named(void **state)
{
    (void)state;
    EXPECT_DAMAGE(sections[2].count, 1ULL << 60, "extents section ends past");
    EXPECT_DAMAGE(sections[1].offset, 1, "not a multiple of 16");
    EXPECT_DAMAGE(sections[SAMPLE_SECTIONS - 1].kind, PLAN_SECTION_STRINGS, "two strings sections");
    EXPECT_DAMAGE(strings[15], 'x', "last string");
    EXPECT_DAMAGE(model.name, 16, "the model's name is 16");
    EXPECT_DAMAGE(model.cache_kind_count, STEP_MAX_CACHE_KINDS + 1, "cache kinds");
    EXPECT_DAMAGE(model.stop_token_count, PLAN_MAX_STOP_TOKENS + 1, "stop tokens");
    EXPECT_DAMAGE(extents[1].bytes, 1, "extents cover 129 of 256");
    EXPECT_DAMAGE(buffers[1].role, PLAN_BUFFER_CACHE, "buffer 1 has the role");
    EXPECT_DAMAGE(buffers[PLAN_BUFFER_CACHE].cache_kind, 1, "cache kind");
    EXPECT_DAMAGE(kernels[0].cubin_bytes, 1, "cubin");
    EXPECT_DAMAGE(programs[1].launch_count, 2, "launch 1 + 2");
    EXPECT_DAMAGE(programs[1].kind, PLAN_PROGRAM_DECODE, "out of order");
    EXPECT_DAMAGE(programs[1].rows, 2, "has no head");
    EXPECT_DAMAGE(launches[0].kernel, 1, "kernel is 1");
    EXPECT_DAMAGE(launches[0].argument_offset, 1, "argument byte");
    EXPECT_DAMAGE(launches[0].traffic.expert_bytes, 1, "MoE layer");
    EXPECT_DAMAGE(launches[1].clock, 2, "clock");
    EXPECT_DAMAGE(relocations[0].argument_offset, 9, "relocated argument");
    EXPECT_DAMAGE(relocations[0].buffer, PLAN_BUFFER_CACHE + 1, "relocation's buffer");
    EXPECT_DAMAGE(relocations[0].offset, 2 * SAMPLE_EXTENT_BYTES + 1, "relocation's offset");
    EXPECT_DAMAGE(checks[0].program.rows, 2, "check 0 is not of the body");
    EXPECT_DAMAGE(checks[0].program.launch_count, 3, "launch 0 + 3");
    EXPECT_DAMAGE(checks[0].backends, 16, "a check's backends");
    EXPECT_DAMAGE(answers.sizes.logits, 4, "the answers' size");
    EXPECT_DAMAGE(answers.tokens[1], 10, "a token of the answers");
}

static void what_only_a_later_version_knows_asks_for_a_newer_moerun(void **state)
{
    (void)state;
    EXPECT_TOO_NEW(header.version, PLAN_VERSION + 1);
    EXPECT_TOO_NEW(metadata.sections[SAMPLE_SECTIONS - 1].flags, PLAN_SECTION_REQUIRED);
    EXPECT_TOO_NEW(metadata.buffers[PLAN_BUFFER_CACHE].role, PLAN_BUFFER_ROLES);
    EXPECT_TOO_NEW(metadata.buffers[0].scale, PLAN_SCALES);
    EXPECT_TOO_NEW(metadata.programs[1].kind, PLAN_PROGRAM_KINDS);
    EXPECT_TOO_NEW(metadata.launches[0].kind, PLAN_LAUNCH_KINDS);
    EXPECT_TOO_NEW(metadata.launches[0].rank, 1);
    EXPECT_TOO_NEW(metadata.launches[0].dependency, PLAN_DEPENDENCIES);
    EXPECT_TOO_NEW(metadata.relocations[0].kind, PLAN_RELOCATION_KINDS);
}

static void fields_that_an_older_record_lacks_read_as_zero(void **state)
{
    (void)state;
    sample_plan sample;
    sample_plan_fill(&sample);
    sample_plan_section(&sample, PLAN_SECTION_MODEL)->record_bytes =
        offsetof(plan_model, repetition_penalty);
    size_t older_bytes = offsetof(plan_program, scratch_bytes);
    memmove((char *)sample.metadata.programs + older_bytes, &sample.metadata.programs[1],
            older_bytes);
    sample_plan_section(&sample, PLAN_SECTION_PROGRAMS)->record_bytes = older_bytes;
    plan_file *plan = open_sealed(&sample);
    assert_true(plan->model->top_p == 0.5F && plan->model->repetition_penalty == 0);
    assert_int_equal(plan->programs[0].scratch_bytes, 0);
    assert_int_equal(plan->programs[1].kind, PLAN_PROGRAM_HEAD);
    plan_close(plan);
}

static void a_newer_record_opens_only_while_its_new_fields_are_zero(void **state)
{
    (void)state;
    sample_plan sample;
    sample_plan_fill(&sample);
    sample_plan_section(&sample, PLAN_SECTION_MODEL)->record_bytes =
        offsetof(sample_metadata, strings) - offsetof(sample_metadata, model);
    plan_file *plan = open_sealed(&sample);
    assert_true(plan->model->repetition_penalty == 1.25F);
    plan_close(plan);

    sample.metadata.model_growth = 1;
    sample_plan_seal(&sample);
    expect_refusal(&sample, sizeof sample, MOEC_UNSUPPORTED, "unknown fields");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_gives_back_its_tables_weights_and_linked_arguments),
        cmocka_unit_test(other_files_are_called_no_plan),
        cmocka_unit_test(a_plan_cut_off_anywhere_is_called_truncated),
        cmocka_unit_test(bytes_after_the_end_are_noticed),
        cmocka_unit_test(a_flipped_bit_in_any_byte_is_noticed),
        cmocka_unit_test(wrong_tables_under_right_checksums_are_refused_or_stay_in_bounds),
        cmocka_unit_test(each_index_out_of_bounds_is_named),
        cmocka_unit_test(what_only_a_later_version_knows_asks_for_a_newer_moerun),
        cmocka_unit_test(fields_that_an_older_record_lacks_read_as_zero),
        cmocka_unit_test(a_newer_record_opens_only_while_its_new_fields_are_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
