/* What lies in the host's memory, for each size of card and host. */
#include <stdlib.h>
#include <string.h>

#include "tests/engine/mock.h"

enum {
    LAYERS = 4
};

#define MIB (1ULL << 20)
#define TABLE_BYTES (40 * MIB)
#define EXPERT_BYTES (8 * MIB)
#define WEIGHT_BYTES (TABLE_BYTES + EXPERT_BYTES * LAYERS * MOCK_EXPERTS + MIB)

typedef struct {
    mock_plan plan;
    plan_movable movables[1 + 2 * LAYERS];
} hosted_plan;

static int set_up(void **state)
{
    hosted_plan *self = malloc(sizeof *self);
    mock_plan *plan = &self->plan;
    mock_plan_build(plan, &(mock_shape){{1}, {64, 512, 4096}});
    plan->model.moe_layers = LAYERS;
    plan->model.experts = MOCK_EXPERTS;
    plan->model.experts_per_token = 2;
    plan->buffers[plan->first_cache].bytes_each = 1 << 16;
    plan->buffers[PLAN_BUFFER_WEIGHTS].fixed_bytes = WEIGHT_BYTES;
    self->movables[0] =
        (plan_movable){.kind = PLAN_MOVABLE_TABLE, .count = 1, .bytes_each = TABLE_BYTES};
    for (uint32_t i = 0; i < 2 * LAYERS; i++)
        self->movables[1 + i] = (plan_movable){.kind = i % 2 ? PLAN_MOVABLE_DOWN : PLAN_MOVABLE_UP,
                                               .layer = i / 2,
                                               .count = MOCK_EXPERTS,
                                               .bytes_each = EXPERT_BYTES / 2};
    plan->file.movables = self->movables;
    plan->file.movable_count = MOEC_COUNT(self->movables);
    *state = self;
    return 0;
}

static int tear_down(void **state)
{
    free(*state);
    return 0;
}

static const plan_file *plan_of(void **state)
{
    return &((const hosted_plan *)*state)->plan.file;
}

static sizing_wishes with_card(uint64_t memory)
{
    return (sizing_wishes){memory, .host_memory = UINT64_MAX, .host = {true, UINT64_MAX}};
}

static engine_sizes choose(void **state, sizing_wishes wishes)
{
    engine_sizes sizes = {0};
    moec_error error;
    if (sizing_choose(plan_of(state), &wishes, &sizes, &error) != MOEC_OK)
        fail_msg("%s", error.message);
    return sizes;
}

static moec_error refusal(void **state, sizing_wishes wishes)
{
    engine_sizes sizes;
    moec_error error;
    assert_int_equal(sizing_choose(plan_of(state), &wishes, &sizes, &error), MOEC_NO_MEMORY);
    return error;
}

static void a_model_that_only_just_misses_the_card_keeps_its_experts_there(void **state)
{
    engine_sizes sizes = choose(state, with_card(WEIGHT_BYTES));
    assert_true(sizes.hosting.has_tables);
    assert_int_equal(sizes.hosting.experts, 0);
    assert_int_equal(sizes.prefill_rows, 4096);
    assert_int_equal(sizes.context, MOCK_MAX_CONTEXT);
}

static void what_the_slots_leave_goes_to_the_context_and_the_steps(void **state)
{
    sizing_wishes wishes = with_card(50 * MIB);
    wishes.expert_slots = 2;
    engine_sizes sizes = choose(state, wishes);
    assert_int_equal(sizes.hosting.slots, 2);
    assert_int_equal(sizes.prefill_rows, 4096);
    assert_int_equal(sizes.context, MOCK_MAX_CONTEXT);
}

static void both_budgets_are_kept_and_advice_gives_a_useful_context(void **state)
{
    int advised = 0;
    for (uint64_t card = 40 * MIB; card < WEIGHT_BYTES; card += 3 * MIB + 12345) {
        for (uint64_t host = 0; host < WEIGHT_BYTES; host += 23 * MIB) {
            sizing_wishes wishes = with_card(card);
            wishes.host_memory = host;
            engine_sizes sizes;
            moec_error error;
            if (sizing_choose(plan_of(state), &wishes, &sizes, &error) != MOEC_OK) {
                const char *amount = strstr(error.message, "with at least ");
                assert_non_null(amount);
                wishes.host_memory =
                    (uint64_t)(strtod(amount + strlen("with at least "), NULL) * MIB);
                sizes = choose(state, wishes);
                assert_true(sizes.context >= SIZING_USEFUL_CONTEXT);
                advised++;
            }
            assert_true(sizing_total_bytes(plan_of(state), &sizes) <= card);
            assert_true(hosting_host_bytes(plan_of(state), &sizes) <= wishes.host_memory);
        }
    }
    assert_true(advised > 100);
}

static void a_host_with_too_little_memory_is_named(void **state)
{
    sizing_wishes wishes = with_card(100 * MIB);
    wishes.host.available_bytes = 80 * MIB;
    moec_error error = refusal(state, wishes);
    assert_non_null(strstr(error.message, "with 72.0 MiB in the host's memory"));
    assert_non_null(strstr(error.message, "which has only 80.0 MiB to spare"));
}

static void only_the_ranks_on_one_machine_divide_its_memory(void **state)
{
    (void)state;
    const rank_host hosts[] = {
        {{true, 900}, {"a"}}, {{true, 400}, {"b"}}, {{true, 900}, {"a"}}, {{true, 900}, {"a"}}};
    assert_int_equal(hosting_room_for_each(hosts, 3).available_bytes, 400);
    assert_int_equal(hosting_room_for_each(hosts, 4).available_bytes, 300);
}

static void a_cache_that_cannot_hold_a_tokens_experts_hits_by_its_share_alone(void **state)
{
    assert_float_equal(hosting_hit_rate(plan_of(state), (hosting_sizes){MOCK_EXPERTS, 4}), 0.125,
                       1e-6);
    assert_float_equal(hosting_hit_rate(plan_of(state), (hosting_sizes){MOCK_EXPERTS, 8}), 0.73,
                       1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_that_only_just_misses_the_card_keeps_its_experts_there),
        cmocka_unit_test(what_the_slots_leave_goes_to_the_context_and_the_steps),
        cmocka_unit_test(both_budgets_are_kept_and_advice_gives_a_useful_context),
        cmocka_unit_test(a_host_with_too_little_memory_is_named),
        cmocka_unit_test(only_the_ranks_on_one_machine_divide_its_memory),
        cmocka_unit_test(a_cache_that_cannot_hold_a_tokens_experts_hits_by_its_share_alone),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
