/* The front end's links to all ranks. A thread of its own takes their answers and watches that they
 * live. The first failure is final, and every rank is told of it. */
#ifndef MOEC_RANKS_ROSTER_H
#define MOEC_RANKS_ROSTER_H

#include "runtime/ranks/link.h"
#include "runtime/ranks/ranks.h"

typedef struct roster roster;

/* Starts rank 0, and greets every rank with `greeting` and its own number. */
MOEC_MUST_USE moec_status roster_open(const plan_file *plan, const rank_options *options,
                                      rank_greeting greeting, const int *sockets,
                                      roster **out_roster, moec_error *err);
/* Stops the ranks. Accepts NULL. */
void roster_close(roster *self);

/* For one thread. What is queued for a rank goes out at the next flush. */
void roster_queue(roster *self, uint32_t rank, message head, const void *payload);
MOEC_MUST_USE moec_status roster_flush(roster *self, moec_error *err);

/* Swaps `answer` for the rank's next. Meanwhile it reports on `layout`, which may be NULL, how many
 * bytes of weights the ranks have read. */
MOEC_MUST_USE moec_status roster_await(roster *self, uint32_t rank, const executor_layout *layout,
                                       moec_bytes *answer, moec_error *err);

/* As executor_functions.watch. */
void roster_watch(roster *self, executor_alarm *alarm, void *context);

#endif
