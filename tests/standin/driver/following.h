/* What a launch may touch when it follows the previous one by wait_for_count, before that has
 * ended. */
#ifndef MOEC_STANDIN_FOLLOWING_H
#define MOEC_STANDIN_FOLLOWING_H

#include <stdbool.h>

#include "tests/standin/driver/record.h"

void following_launch_starts(void);
void following_block_starts(void);

/* These are called from the running thread. */
void following_count(const unsigned *counter);
void following_wait(const unsigned *counter, unsigned count, const void *site);
/* Says whether it has waited for any counter, or has met a thread that had. */
bool following_has_begun(void);
/* Says whether such a wait covers this write of the previous launch. */
bool following_sees(word_record write);

#endif
