/* An engine on the mock model, with clients that a test sends to it one by one. */
#ifndef MOEC_TESTS_ENGINE_SCENE_H
#define MOEC_TESTS_ENGINE_SCENE_H

#include "tests/engine/client.h"

typedef struct {
    mock_plan plan;
    mock_log log;
    moerun_engine *engine;
    client clients[17];
} scene;

/* The context is CLIENT_MOST_TOKENS unless `options` names one. */
scene *scene_open(mock_shape shape, moerun_load_options options);
void scene_close(scene *self);

/* Each client has a random prompt of its own. The first leaves it to the test to submit. */
client *scene_prepare(scene *self, uint32_t index, uint32_t prompt_tokens, uint32_t max_tokens);
client *scene_start(scene *self, uint32_t index, uint32_t prompt_tokens, uint32_t max_tokens);
void scene_step(scene *self, int count);

#endif
