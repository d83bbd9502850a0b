#include "runtime/base/units.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime/base/error.h"

static size_words rounded_words(uint64_t bytes, bool rounds_up)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    while (amount >= 1024 && unit + 1 < MOEC_COUNT(units)) {
        amount /= 1024;
        unit++;
    }
    if (rounds_up)
        amount = ceil(amount * 10) / 10;
    size_words words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, amount, units[unit]);
    return words;
}

size_words size_in_words(uint64_t bytes)
{
    return rounded_words(bytes, false);
}

size_words need_in_words(uint64_t bytes)
{
    return rounded_words(bytes, true);
}

bool size_from_words(const char *text, uint64_t *out_bytes)
{
    static const char UNITS[] = "KMGT";
    char *end = NULL;
    double value = strtod(text, &end);
    const char *unit = *end ? strchr(UNITS, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        value *= (double)(1ULL << 10 * (unit - UNITS + 1));
        end++;
    }
    bool ends_well = !*end || strcasecmp(end, "B") == 0 || (unit && strcasecmp(end, "iB") == 0);
    if (!isdigit((unsigned char)text[0]) || !ends_well || value < 1 || value > 0x1p62)
        return false;
    *out_bytes = (uint64_t)value;
    return true;
}

double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
