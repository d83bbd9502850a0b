/* What the programs of the mock plan do to its buffers. */
#ifndef MOEC_TESTS_ENGINE_MOCK_PROGRAMS_H
#define MOEC_TESTS_ENGINE_MOCK_PROGRAMS_H

#include "tests/engine/mock.h"

typedef struct {
    const mock_plan *plan;
    void *buffers[MOCK_MOST_BUFFERS];
    uint64_t bytes[MOCK_MOST_BUFFERS];
    const plan_program *last_body;
    bool is_followed; /* The draft model has seen the rows of `last_body`. */
    uint64_t guesses;
} mock_memory;

/* `draft_quality` is as in mock_log. */
void mock_run_program(mock_memory *self, const plan_program *program, double draft_quality);

#endif
