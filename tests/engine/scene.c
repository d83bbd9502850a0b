#include "tests/engine/scene.h"

#include <stdlib.h>

scene *scene_open(mock_shape shape, moerun_load_options options)
{
    scene *self = calloc(1, sizeof *self);
    mock_plan_build(&self->plan, &shape);
    if (options.context == 0)
        options.context = CLIENT_MOST_TOKENS;
    self->engine = mock_load(&self->plan, &options, &self->log);
    return self;
}

void scene_close(scene *self)
{
    moerun_unload(self->engine);
    free(self);
}

client *scene_prepare(scene *self, uint32_t index, uint32_t prompt_tokens, uint32_t max_tokens)
{
    client_prepare(&self->clients[index], &self->plan, index, prompt_tokens, max_tokens);
    return &self->clients[index];
}

client *scene_start(scene *self, uint32_t index, uint32_t prompt_tokens, uint32_t max_tokens)
{
    client_submit(scene_prepare(self, index, prompt_tokens, max_tokens), self->engine);
    return &self->clients[index];
}

void scene_step(scene *self, int count)
{
    for (int step = 0; step < count; step++)
        assert_int_equal(moerun_step(self->engine, NULL), MOERUN_OK);
}
