#include "runtime/cli/schema/formats.h"

#include <string.h>

#include "runtime/base/error.h"

enum {
    DATE_SIZE = sizeof "2026-12-31" - 1,
    CLOCK_SIZE = sizeof "23:59:59" - 1,
    OFFSET_SIZE = sizeof "+23:59" - 1,
    MOST_FRACTION_DIGITS = 9,
};

static const char UUID_LAYOUT[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

string_format format_find(const char *name)
{
    static const char *const NAMES[] = {
        [FORMAT_DATE] = "date",
        [FORMAT_TIME] = "time",
        [FORMAT_DATE_TIME] = "date-time",
        [FORMAT_UUID] = "uuid",
    };
    for (size_t format = FORMAT_DATE; format < MOEC_COUNT(NAMES); format++) {
        if (strcmp(NAMES[format], name) == 0)
            return (string_format)format;
    }
    return FORMAT_NONE;
}

static bool is_digit(int character)
{
    return character >= '0' && character <= '9';
}

static int read_pair(const char *text)
{
    return (text[0] - '0') * 10 + text[1] - '0';
}

/* A field of two digits, of which `size` are at `text`. */
static bool pair_takes(const char *text, uint32_t size, int character, int lowest, int highest)
{
    if (!is_digit(character))
        return false;
    if (size == 0)
        return (character - '0') * 10 <= highest;
    int value = (text[0] - '0') * 10 + character - '0';
    return value >= lowest && value <= highest;
}

static int days_in_month(const char *date)
{
    static const int DAYS[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int year = read_pair(date) * 100 + read_pair(date + 2);
    int month = read_pair(date + 5);
    bool is_leap_year = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return DAYS[month - 1] + (month == 2 && is_leap_year);
}

static bool date_takes(const char *text, uint32_t size, int character)
{
    if (size < 4)
        return is_digit(character) && (size < 3 || character != '0' || memcmp(text, "000", 3) != 0);
    if (size == 4 || size == 7)
        return character == '-';
    if (size < 7)
        return pair_takes(text + 5, size - 5, character, 1, 12);
    return size < DATE_SIZE && pair_takes(text + 8, size - 8, character, 1, days_in_month(text));
}

/* Hours, minutes and seconds, with colons between them. */
static bool clock_takes(const char *text, uint32_t size, int character)
{
    uint32_t in_field = size % 3;
    if (in_field == 2)
        return character == ':';
    return pair_takes(text + size - in_field, in_field, character, 0, size < 2 ? 23 : 59);
}

/* `size` if the zone has not begun. */
static uint32_t find_zone(const char *text, uint32_t size)
{
    uint32_t at = 0;
    while (at < size && text[at] != 'Z' && text[at] != '+' && text[at] != '-')
        at++;
    return at;
}

static bool time_is_whole(const char *text, uint32_t size)
{
    uint32_t zone = find_zone(text, size);
    return zone < size && (text[zone] == 'Z' || size - zone == OFFSET_SIZE);
}

static bool time_takes(const char *text, uint32_t size, int character)
{
    if (size < CLOCK_SIZE)
        return clock_takes(text, size, character);
    uint32_t zone = find_zone(text, size);
    if (zone < size)
        return !time_is_whole(text, size) &&
               clock_takes(text + zone + 1, size - zone - 1, character);
    if (character == 'Z' || character == '+' || character == '-')
        return text[size - 1] != '.';
    if (size == CLOCK_SIZE)
        return character == '.';
    return is_digit(character) && size <= CLOCK_SIZE + MOST_FRACTION_DIGITS;
}

static bool uuid_takes(uint32_t size, int character)
{
    if (size >= strlen(UUID_LAYOUT))
        return false;
    if (UUID_LAYOUT[size] == '-')
        return character == '-';
    return is_digit(character) || (character >= 'a' && character <= 'f') ||
           (character >= 'A' && character <= 'F');
}

bool format_takes(string_format format, const char *text, uint32_t size, uint32_t character)
{
    if (format == FORMAT_UUID)
        return uuid_takes(size, (int)character);
    if (format == FORMAT_TIME)
        return time_takes(text, size, (int)character);
    if (format == FORMAT_DATE || size < DATE_SIZE)
        return date_takes(text, size, (int)character);
    if (size == DATE_SIZE)
        return character == 'T';
    return time_takes(text + DATE_SIZE + 1, size - DATE_SIZE - 1, (int)character);
}

bool format_is_whole(string_format format, const char *text, uint32_t size)
{
    if (format == FORMAT_UUID)
        return size == strlen(UUID_LAYOUT);
    if (format == FORMAT_TIME)
        return time_is_whole(text, size);
    if (format == FORMAT_DATE)
        return size == DATE_SIZE;
    return size > DATE_SIZE && time_is_whole(text + DATE_SIZE + 1, size - DATE_SIZE - 1);
}
