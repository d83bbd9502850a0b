#include <math.h>
#include <stdatomic.h>

#include "runtime/base/arena.h"
#include "runtime/base/file.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/base/parallel.h"
#include "runtime/base/units.h"
#include "tests/base/scratch.h"

static moec_error err;

static void an_error_is_one_line_with_its_context_first(void **state)
{
    (void)state;
    moec_error_set(&err, "bad\nname");
    moec_error_prefix(&err, "file %d", 7);
    assert_string_equal(err.message, "file 7: bad name");
}

static void bytes_keep_their_content_and_remember_a_failure(void **state)
{
    (void)state;
    moec_bytes bytes = {0};
    for (int i = 0; i < 1000; i++)
        bytes_format(&bytes, "%03d", i);
    assert_string_equal(bytes_text(&bytes) + 2994, "998999");
    bytes_truncate(&bytes, 6);
    assert_null(bytes_extend(&bytes, SIZE_MAX));
    bytes_append_text(&bytes, "dropped");
    assert_string_equal(bytes_text(&bytes), "000001");
    assert_int_equal(bytes_check(&bytes, &err), MOEC_NO_MEMORY);
    bytes_free(&bytes);
}

static void arena_memory_is_aligned_zeroed_and_never_shared(void **state)
{
    (void)state;
    moec_arena arena = {0};
    for (uint64_t i = 0; i < 300; i++) {
        size_t size = 1 + mix_bits(i) % (i % 10 ? 500 : 200000);
        char *memory = arena_allocate(&arena, size);
        assert_int_equal((uintptr_t)memory % _Alignof(max_align_t), 0);
        assert_true(memory[0] == 0 && memcmp(memory, memory + 1, size - 1) == 0);
        memset(memory, 1, size);
    }
    assert_null(arena_allocate(&arena, SIZE_MAX));
    arena_free(&arena);
}

static void files_round_trip_and_errors_name_the_path(void **state)
{
    (void)state;
    moec_bytes content = {0};
    assert_int_equal(file_make_folders("a/b c", &err), MOEC_OK);
    assert_int_equal(file_write("a/b c/file", "x\0y", 3, &err), MOEC_OK);
    assert_int_equal(file_read("a/b c/file", &content, &err), MOEC_OK);
    assert_int_equal(content.size, 3);
    assert_memory_equal(content.data, "x\0y", 3);
    assert_int_equal(file_read("a/none", &content, &err), MOEC_NOT_FOUND);
    assert_int_equal(file_read("a", &content, &err), MOEC_IO);
    assert_mentions(err.message, "a: is a folder");
    bytes_free(&content);
}

static void any_ascii_text_survives_printing_and_parsing(void **state)
{
    (void)state;
    static const char alphabet[] = "\0\\u000\"\n\1a";
    for (uint64_t seed = 0; seed < 2000; seed++) {
        char text[24];
        for (size_t i = 0; i < sizeof text; i++)
            text[i] = alphabet[mix_bits(seed * sizeof text + i) % sizeof alphabet];
        moec_bytes printed = {0};
        moec_bytes restored = {0};
        cJSON *value = json_create_text(text, sizeof text);
        json_print(value, &printed);
        cJSON_Delete(value);
        assert_int_equal(json_parse(printed.data, printed.size, &value, &err), MOEC_OK);
        json_text(cJSON_GetStringValue(value), &restored);
        assert_int_equal(restored.size, sizeof text);
        assert_memory_equal(restored.data, text, sizeof text);
        cJSON_Delete(value);
        bytes_free(&printed);
        bytes_free(&restored);
    }
}

static void json_takes_a_byte_order_mark_and_locates_errors(void **state)
{
    (void)state;
    static const char good[] = "\xEF\xBB\xBF{\r\n\"a\": null}\r\n";
    static const char bad[] = "{\n\"a\": oops}";
    cJSON *root = NULL;
    assert_int_equal(json_parse(good, strlen(good), &root, &err), MOEC_OK);
    assert_null(json_member(root, "a"));
    cJSON_Delete(root);
    assert_int_equal(json_parse(bad, strlen(bad), &root, &err), MOEC_BAD_INPUT);
    assert_mentions(err.message, "line 2, column 6");
}

static void json_replaces_half_of_a_surrogate_pair_and_nothing_else(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\"a\\ud83d\"", "a\uFFFD"},
        {"\"\\uDE80\\ud83d\\uD83D\\uDE80\\ude80\"", "\uFFFD\uFFFD\U0001F680\uFFFD"},
        {"\"\\ud83d\\u0041\\ud7ff\"", "\uFFFDA\uD7FF"},
        {"\"\\\\ud83d\"", "\\ud83d"},
    };
    for (size_t row = 0; row < MOEC_COUNT(cases); row++) {
        cJSON *value = NULL;
        for (size_t cut = 1; cut < strlen(cases[row][0]); cut++)
            assert_int_equal(json_parse(cases[row][0], cut, &value, &err), MOEC_BAD_INPUT);
        assert_int_equal(json_parse(cases[row][0], strlen(cases[row][0]), &value, &err), MOEC_OK);
        assert_string_equal(cJSON_GetStringValue(value), cases[row][1]);
        cJSON_Delete(value);
    }
}

static void bf16_rounds_ties_to_even_and_keeps_nan(void **state)
{
    (void)state;
    assert_int_equal(float_to_bf16(1 + 0x1p-8F), 0x3f80);
    assert_int_equal(float_to_bf16(1 + 0x3p-8F), 0x3f82);
    assert_true(isnan(bf16_to_float(float_to_bf16(NAN))));
}

static void sizes_are_in_powers_of_1024(void **state)
{
    (void)state;
    assert_string_equal(size_in_words(1023).text, "1023 bytes");
    assert_string_equal(size_in_words(3ULL << 29).text, "1.5 GiB");
}

static moec_status count_below_100(void *context, size_t index, int worker, moec_error *job_err)
{
    (void)worker;
    if (index >= 100)
        return moec_fail(job_err, MOEC_IO, "job %zu", index);
    atomic_fetch_add((atomic_int *)context + index, 1);
    return MOEC_OK;
}

static void parallel_jobs_run_once_and_the_lowest_failure_wins(void **state)
{
    (void)state;
    static atomic_int runs[100];
    assert_int_equal(parallel_run(count_below_100, runs, 100, 8, &err), MOEC_OK);
    assert_int_equal(parallel_run(count_below_100, runs, 500, 8, &err), MOEC_IO);
    assert_string_equal(err.message, "job 100");
    for (size_t i = 0; i < MOEC_COUNT(runs); i++)
        assert_int_equal(runs[i], 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_is_one_line_with_its_context_first),
        cmocka_unit_test(bytes_keep_their_content_and_remember_a_failure),
        cmocka_unit_test(arena_memory_is_aligned_zeroed_and_never_shared),
        scratch_test(files_round_trip_and_errors_name_the_path),
        cmocka_unit_test(any_ascii_text_survives_printing_and_parsing),
        cmocka_unit_test(json_takes_a_byte_order_mark_and_locates_errors),
        cmocka_unit_test(json_replaces_half_of_a_surrogate_pair_and_nothing_else),
        cmocka_unit_test(bf16_rounds_ties_to_even_and_keeps_nan),
        cmocka_unit_test(sizes_are_in_powers_of_1024),
        cmocka_unit_test(parallel_jobs_run_once_and_the_lowest_failure_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
