/* Watches the draft model of an engine for one sequence, and can put other guesses in its mouth. */
#ifndef MOEC_TESTS_ENGINE_DRAFT_TAP_H
#define MOEC_TESTS_ENGINE_DRAFT_TAP_H

#include "runtime/include/moerun.h"

/* A process can tap one engine. */
void draft_tap_attach(moerun_engine *engine);

/* From now on, the draft for position p is guesses[p], which must stay valid. With a count of 0 it
 * is the draft model's again. */
void draft_tap_dictate(const int32_t *guesses, size_t count);

/* Once the engine is idle: writes the runs of the draft model since the last call. Each has three
 * i32: its number in the step, and its row's token and position. As many f32 logits follow as the
 * target has tokens. */
bool draft_tap_save(const char *path);

#endif
