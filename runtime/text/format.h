/* The tokenizer's tables, as the compiler writes them and the runtime reads them in place.
 *
 * Every number is a little-endian 32-bit integer and nothing is a pointer. The tables open with:
 *
 *   offset  size  meaning
 *        0     4  magic, "MTOK"
 *        4     4  version
 *        8     4  size of the tables in bytes
 *       12     4  flags (TABLES_BYTE_LEVEL ...)
 *       16     4  id of the unknown token, or -1
 *       20     4  what decoding strips from the start of a text (tables_strip)
 *       24     8  string that the normalizer puts before each run of text
 *       32     8  string that the normalizer puts in place of a space
 *       40    80  ten sections, in the order of tables_section: for each, its offset from the start
 *                 of the tables (a multiple of 8) and its number of items
 *
 * A string is an offset into SECTION_STRINGS and a size; it may hold NULs. The items of the other
 * sections are the structs below, which have no padding.
 *
 * A reader opens every version up to its own. A new flag or kind of step keeps the version, since
 * readers refuse those that they do not know. Any other change takes a new version. */
#ifndef MOEC_TEXT_FORMAT_H
#define MOEC_TEXT_FORMAT_H

#include <stddef.h>
#include <stdint.h>
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the tables are read in place");

enum {
    TABLES_MAGIC = 0x4b4f544d,
    TABLES_VERSION = 1,
    TABLES_ALIGNMENT = 8,
    TABLES_MAX_IDS = 1 << 22,
    TABLES_MAX_STEPS = 16,
    TABLES_BYTE_VALUES = 256,
    NO_TOKEN = -1,
};

enum {
    /* Merging starts from bytes. Otherwise it starts from characters, and from the bytes of those
     * that the vocabulary lacks. */
    TABLES_BYTE_LEVEL = 1 << 0,
    TABLES_IGNORE_MERGES = 1 << 1, /* A piece that is in the vocabulary is taken whole. */
    TABLES_FUSE_UNKNOWN = 1 << 2,
    TABLES_NFC = 1 << 3,
    TABLES_KNOWN_FLAGS = (1 << 4) - 1,
};

typedef enum {
    STRIP_NOTHING,
    STRIP_ONE_SPACE,
    STRIP_FIRST_TOKEN_SPACES,
    STRIP_KINDS,
} tables_strip;

typedef enum {
    SECTION_STRINGS,          /* char */
    SECTION_TOKENS,           /* tables_token, by id */
    SECTION_SLOTS,            /* id or -1: a hash table over keys, see tables_first_slot */
    SECTION_MERGES,           /* tables_merge, sorted by left id, then right id */
    SECTION_BYTE_IDS,         /* id or -1, for each of the 256 bytes */
    SECTION_ADDED_RAW,        /* tables_added, sorted by pattern, sought before normalizing */
    SECTION_ADDED_NORMALIZED, /* the same, sought after normalizing */
    SECTION_STEPS,            /* tables_step: the pre-tokenizer, in order */
    SECTION_FRAMING_BEFORE,   /* id */
    SECTION_FRAMING_AFTER,    /* id */
    SECTION_COUNT,
} tables_section;

typedef struct {
    uint32_t offset;
    uint32_t size;
} tables_string;

typedef struct {
    uint32_t magic;
    uint32_t version;
    uint32_t size;
    uint32_t flags;
    int32_t unknown_id;
    uint32_t strip;
    tables_string prefix;
    tables_string space;
    struct {
        uint32_t offset;
        uint32_t count;
    } sections[SECTION_COUNT];
} tables_header;

_Static_assert(sizeof(tables_header) == 120, "the layout above");

enum {
    TOKEN_SPECIAL = 1 << 0,
    TOKEN_KNOWN_FLAGS = (1 << 1) - 1,
};

typedef struct {
    tables_string key;    /* The bytes that it stands for in a piece; empty if none. */
    tables_string text;   /* The bytes that it decodes to. */
    uint32_t first_merge; /* The merges that have this token on their left. */
    uint32_t merge_count;
    uint32_t flags;
} tables_token;

typedef struct {
    int32_t right;
    uint32_t rank; /* The lowest merges first. */
    int32_t result;
} tables_merge;

enum {
    ADDED_STRIP_LEFT = 1 << 0, /* The token swallows the white space on that side. */
    ADDED_STRIP_RIGHT = 1 << 1,
    ADDED_KNOWN_FLAGS = (1 << 2) - 1,
};

typedef struct {
    tables_string pattern; /* What is sought: the spelling, normalized where that applies. */
    tables_string spelling;
    int32_t id;
    uint32_t flags;
} tables_added;

typedef enum {
    STEP_SPLIT,         /* Each match of the pattern is a piece, and so is each gap. */
    STEP_KEEP_MATCHES,  /* Each match is a piece; gaps are dropped. */
    STEP_MARK_SPACES,   /* Spaces become the string. */
    STEP_PREPEND,       /* A piece that does not start with the string gets it in front. */
    STEP_PREPEND_FIRST, /* The same, for the piece at the very start of the text. */
    STEP_KINDS,
} tables_step_kind;

typedef struct {
    uint32_t kind;
    tables_string argument;
} tables_step;

static inline size_t tables_item_size(tables_section section)
{
    switch (section) {
    case SECTION_STRINGS:
        return 1;
    case SECTION_TOKENS:
        return sizeof(tables_token);
    case SECTION_MERGES:
        return sizeof(tables_merge);
    case SECTION_ADDED_RAW:
    case SECTION_ADDED_NORMALIZED:
        return sizeof(tables_added);
    case SECTION_STEPS:
        return sizeof(tables_step);
    default:
        return sizeof(int32_t);
    }
}

/* The slots are a power of two in number, and at least one is -1. A key lies in this slot or,
 * wrapping around, in a later one before the next -1. */
static inline uint32_t tables_first_slot(const char *key, size_t size, uint32_t slot_count)
{
    return (uint32_t)XXH3_64bits(key, size) & (slot_count - 1);
}

#endif
