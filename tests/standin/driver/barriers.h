/* Barriers in shared memory. Their state is kept apart from it. */
#ifndef MOEC_STANDIN_BARRIERS_H
#define MOEC_STANDIN_BARRIERS_H

#include <stdbool.h>

void barriers_forget(void);
/* Whether anything has been counted since the last call. */
bool barriers_have_moved(void);

/* These are called from the running thread; see standin_machine. */
void barriers_start(const void *address, unsigned arrivals, const void *site);
void barriers_count(const void *address, unsigned arrivals, int bytes, const void *site);
int barriers_phase_has_ended(const void *address, unsigned parity, const void *site);

#endif
