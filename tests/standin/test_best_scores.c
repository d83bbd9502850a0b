/* test_best_scores standin|gpu. The indexer's selection against sorting, among more keys than a
 * whole model's test can afford. The kernel takes 16,384 scores in one round of loads. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "tests/standin/device.h"

enum {
    MOST_SCORES = 163840,
    MOST_KEPT = 2048,
};

typedef struct {
    const char *claim;
    uint32_t count;
    uint32_t kept;
    uint32_t varying_bits; /* The others are the same in all scores. */
} selection;

static const selection selections[] = {
    {"the_best_are_found_when_only_one_is_dropped", MOST_KEPT + 1, MOST_KEPT, UINT32_MAX},
    {"the_best_are_found_just_past_one_round", 16385, MOST_KEPT, UINT32_MAX},
    {"the_best_are_found_in_the_longest_context", MOST_SCORES, MOST_KEPT, UINT32_MAX},
    {"the_last_digit_alone_can_decide", 32771, 512, 0x3ff},
    {"ties_in_every_digit_fill_the_list_exactly", 49150, MOST_KEPT, 0x00200401},
    {"equal_scores_give_distinct_places", 20001, 16, 0},
};

static module_kernel kernel;
static uint32_t words[MOST_SCORES + 1 + MOST_KEPT];

static int descending(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a < b) - (a > b);
}

/* The last score is among the best, so a kernel that stops short of the end shows. */
static void draw_scores(const selection *wish)
{
    const uint32_t common = 0xbf9fe800 & ~wish->varying_bits;
    memset(words, 0, sizeof words);
    for (uint32_t i = 0; i < wish->count; i++)
        words[i] = common | ((uint32_t)mix_bits(wish->count + i) & wish->varying_bits);
    words[wish->count - 1] = common | wish->varying_bits;
}

static void gather_scores(const selection *wish, const uint32_t *places, uint32_t *out_scores)
{
    static bool is_taken[MOST_SCORES];
    memset(is_taken, 0, sizeof is_taken);
    for (uint32_t i = 0; i < wish->kept; i++) {
        float place = 0;
        memcpy(&place, &places[i], sizeof place);
        assert_true(place >= 0 && place < (float)wish->count);
        assert_false(is_taken[(size_t)place]);
        is_taken[(size_t)place] = true;
        out_scores[i] = words[(size_t)place];
    }
}

static void selection_matches_sorting(void **state)
{
    const selection *wish = *state;
    uint32_t padded = (wish->count + 3) / 4 * 4;
    draw_scores(wish);
    words[padded] = wish->kept;
    moec_error err;
    test_run run = {wish->count, 1, 1, words, padded + 1 + wish->kept};
    assert_int_equal(run_test_kernel(&kernel, &run, &err), MOEC_OK);

    uint32_t chosen[MOST_KEPT];
    gather_scores(wish, &words[padded + 1], chosen);
    qsort(chosen, wish->kept, sizeof *chosen, descending);
    qsort(words, wish->count, sizeof *words, descending);
    assert_memory_equal(chosen, words, wish->kept * sizeof *chosen);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "standin") == 0)
        use_standin();
    test_device device;
    if (!test_device_open(&device))
        return EXIT_SKIPPED;
    kernel = compile_test_kernel(&device, "best_scores", "best_scores_kernel");
    struct CMUnitTest tests[MOEC_COUNT(selections)];
    for (size_t i = 0; i < MOEC_COUNT(selections); i++)
        tests[i] = (struct CMUnitTest){selections[i].claim, selection_matches_sorting,
                                       .initial_state = (void *)&selections[i]};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    bytes_free(&kernel.cubin);
    test_device_close(&device);
    return failures;
}
