/* moerun_request.mask: when it is called, and what its failure ends. Random traffic with masks is
 * in test_scheduler.c. */
#include <stdio.h>
#include <string.h>

#include "tests/engine/scene.h"

enum {
    FAILING_OUTPUT = 5
};

static scene *open_scene(void)
{
    return scene_open((mock_shape){{1, 2, 4}, {64}, .window = 128},
                      (moerun_load_options){.max_sequences = 4});
}

/* A body and a head for each earlier token, and this one's body. */
static moerun_status mask_while_the_body_runs(void *context, const moerun_mask *mask,
                                              moerun_error *err)
{
    scene *self = context;
    assert_int_equal(self->log.runs, 2 * self->clients[0].outputs + 1);
    return client_mask(&self->clients[0], mask, err);
}

static void the_body_is_queued_before_the_last_token_is_read(void **state)
{
    (void)state;
    scene *self = open_scene();
    client *held = scene_prepare(self, 0, 10, 20);
    held->request.mask = mask_while_the_body_runs;
    held->request.mask_context = self;
    client_submit(held, self->engine);
    for (uint32_t steps = 1; steps <= 10; steps++) {
        scene_step(self, 1);
        assert_int_equal(held->masks, steps);
        assert_int_equal(held->outputs, steps - 1);
    }
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    assert_int_equal(held->masks, 20);
    scene_close(self);
}

static moerun_status give_up(void *context, const moerun_mask *mask, moerun_error *err)
{
    if (mask->token_count - mask->prompt_count < FAILING_OUTPUT)
        return client_mask(context, mask, err);
    snprintf(err->message, sizeof err->message, "100%% lost");
    return MOERUN_NO_MEMORY;
}

static moerun_status allow_only_padding(void *context, const moerun_mask *mask, moerun_error *err)
{
    if (mask->token_count - mask->prompt_count < FAILING_OUTPUT)
        return client_mask(context, mask, err);
    mask->allowed[mask->word_count - 1] = ~0U << MOCK_VOCABULARY % 32;
    return MOERUN_OK;
}

static void a_failed_or_empty_mask_ends_only_its_own_request(void **state)
{
    (void)state;
    scene *self = open_scene();
    client *clients = self->clients;
    scene_prepare(self, 0, 10, 20)->request.mask = give_up;
    scene_prepare(self, 1, 10, 20)->request.mask = allow_only_padding;
    scene_prepare(self, 2, 10, 20)->request.mask = client_mask;
    scene_prepare(self, 3, 10, 20);
    for (size_t index = 0; index < 4; index++)
        client_submit(&clients[index], self->engine);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    for (size_t index = 0; index < 4; index++) {
        assert_int_equal(clients[index].finish,
                         index < 2 ? MOERUN_FINISH_ERROR : MOERUN_FINISH_LENGTH);
        assert_int_equal(clients[index].outputs, index < 2 ? FAILING_OUTPUT : 20);
    }
    assert_int_equal(clients[0].status, MOERUN_NO_MEMORY);
    assert_string_equal(clients[0].message, "100% lost");
    assert_int_equal(clients[1].status, MOERUN_BAD_ARGUMENT);
    assert_non_null(strstr(clients[1].message, "the mask allows no token"));
    assert_int_equal(statistics_of(self->engine).used_pages, 0);
    scene_close(self);
}

static void a_device_error_at_any_call_reaches_a_request_with_a_mask(void **state)
{
    (void)state;
    for (int failing_call = 1; failing_call <= 25; failing_call++) {
        scene *self = open_scene();
        self->log.failing_call = failing_call;
        client *held = scene_prepare(self, 0, 10, 20);
        held->request.mask = client_mask;
        client_submit(held, self->engine);
        assert_int_equal(moerun_run(self->engine, NULL), MOERUN_DEVICE);
        assert_int_equal(held->done_count, 1);
        assert_int_equal(held->status, MOERUN_DEVICE);
        scene_close(self);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_body_is_queued_before_the_last_token_is_read),
        cmocka_unit_test(a_failed_or_empty_mask_ends_only_its_own_request),
        cmocka_unit_test(a_device_error_at_any_call_reaches_a_request_with_a_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
