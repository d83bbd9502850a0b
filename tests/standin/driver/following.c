#include "tests/standin/driver/following.h"

#include <string.h>

#include "runtime/base/bytes.h"
#include "tests/standin/driver/memory.h"
#include "tests/standin/driver/races.h"
#include "tests/standin/driver/settings.h"

/* One addition to a counter, and the writes of its block that it released. */
typedef struct {
    const unsigned *counter;
    uint64_t block_start;
    race_moment moment;
    uint64_t seen_until[MAX_WARPS]; /* For each warp's threads, but for the one that added. */
} addition;

/* The wait of a thread of the running block, with one of the additions that it waited for. */
typedef struct {
    race_moment waited;
    const addition *seen;
} grant;

static moec_bytes additions;
static moec_bytes previous_additions;
static moec_bytes grants;

void following_launch_starts(void)
{
    bytes_free(&previous_additions);
    previous_additions = additions;
    additions = (moec_bytes){0};
}

void following_block_starts(void)
{
    bytes_free(&grants);
}

void following_count(const unsigned *counter)
{
    addition added = {counter, races_block_start(), races_moment()};
    for (unsigned thread = 0; thread < machine.threads; thread++)
        if (thread != machine.thread)
            added.seen_until[thread / STANDIN_LANES] = races_seen_until(thread);
    memcpy(must_have(bytes_extend(&additions, sizeof added)), &added, sizeof added);
}

/* The previous launch has run to its end, so any other value than `count` is a mistake: with less
 * the wait would never end, and with more it could end too soon. */
void following_wait(const unsigned *counter, unsigned count, const void *site)
{
    if (!memory_touch(counter, sizeof *counter, false))
        launch_fault(site, "out of bounds: a counter at %s", memory_describe(counter));
    if (*counter != count)
        launch_fault(site, "a wait for a count of %u, where the previous launch counts to %u",
                     count, *counter);
    if (races_has_waited())
        return;
    race_moment waited = races_moment();
    const addition *all = (const addition *)previous_additions.data;
    for (size_t i = 0; i < previous_additions.size / sizeof *all; i++) {
        grant granted = {waited, &all[i]};
        if (all[i].counter == counter)
            memcpy(must_have(bytes_extend(&grants, sizeof granted)), &granted, sizeof granted);
    }
}

bool following_has_begun(void)
{
    return grants.size > 0 && races_is_after(((const grant *)grants.data)->waited);
}

static bool releases(const addition *added, word_record write)
{
    unsigned writer = record_thread(write);
    uint64_t end = writer == added->moment.thread ? added->moment.time
                                                  : added->seen_until[writer / STANDIN_LANES];
    return record_time(write) >= added->block_start && record_time(write) < end;
}

bool following_sees(word_record write)
{
    const grant *all = (const grant *)grants.data;
    for (size_t i = grants.size / sizeof *all; i-- > 0;)
        if (releases(all[i].seen, write) && races_is_after(all[i].waited))
            return true;
    return false;
}
