/* Lists and dicts. */
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/chat/jinja/text.h"

static bool can_grow_in_place(const jinja_list *list)
{
    const jinja_room *room = list->room;
    return room && (const char *)(list->items + list->count) == room->next &&
           room->next < room->end;
}

/* Moves the list to memory of its own, which it returns. */
static jinja_value *relocate(jinja_run *run, jinja_list *list)
{
    size_t capacity = (list->count + list->count / 2 + 2) * sizeof(jinja_value);
    jinja_room *room = jinja_allocate(run, sizeof *room + capacity);
    if (!room)
        return NULL;
    jinja_value *items = (jinja_value *)(room + 1);
    if (list->count > 0)
        memcpy(items, list->items, list->count * sizeof *items);
    room->next = (char *)(items + list->count);
    room->end = (char *)items + capacity;
    list->items = items;
    list->room = room;
    return items;
}

void jinja_push(jinja_run *run, jinja_list *list, jinja_value item)
{
    if (!jinja_spend(run, 1) || (!can_grow_in_place(list) && !relocate(run, list)))
        return;
    memcpy(list->room->next, &item, sizeof item);
    list->room->next += sizeof item;
    list->count++;
}

static jinja_list characters_of(jinja_run *run, jinja_text text)
{
    jinja_list characters = {0};
    for (size_t at = 0; at < text.size && jinja_ok(run);) {
        size_t begin = at;
        jinja_next_character(text, &at);
        jinja_push(run, &characters, jinja_string(jinja_cut(text, begin, at)));
    }
    return characters;
}

jinja_list jinja_iterate(jinja_run *run, jinja_value value)
{
    jinja_list items = {0};
    switch (value.kind) {
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_GENERATOR:
        return value.list;
    case JINJA_STRING:
        return characters_of(run, value.text);
    case JINJA_DICT:
        for (size_t at = 0; at + 1 < value.list.count; at += 2)
            jinja_push(run, &items, value.list.items[at]);
        break;
    case JINJA_UNDEFINED:
        break;
    default:
        jinja_fail(run, "cannot loop over %s", jinja_kind_name(value));
    }
    return items;
}

jinja_list jinja_entries(jinja_run *run, jinja_value dict)
{
    jinja_list entries = {0};
    if (dict.kind != JINJA_DICT) {
        jinja_fail(run, "%s has no items", jinja_kind_name(dict));
        return entries;
    }
    for (size_t at = 0; at + 1 < dict.list.count; at += 2) {
        jinja_list entry = {.items = dict.list.items + at, .count = 2};
        jinja_push(run, &entries, jinja_collection(JINJA_TUPLE, entry));
    }
    return entries;
}

const jinja_value *jinja_lookup(jinja_run *run, jinja_value dict, jinja_value key)
{
    if (dict.kind != JINJA_DICT)
        return NULL;
    for (size_t at = 0; at + 1 < dict.list.count && jinja_ok(run); at += 2) {
        if (jinja_equal(run, dict.list.items[at], key))
            return &dict.list.items[at + 1];
    }
    return NULL;
}

jinja_value jinja_member(jinja_run *run, jinja_value dict, const char *key)
{
    const jinja_value *value = jinja_lookup(run, dict, jinja_string(jinja_literal(key)));
    return value ? *value : jinja_undefined(key);
}

void jinja_put(jinja_run *run, jinja_value *dict, jinja_value key, jinja_value value)
{
    const jinja_value *old = jinja_lookup(run, *dict, key);
    if (!old) {
        jinja_push(run, &dict->list, key);
        jinja_push(run, &dict->list, value);
        return;
    }
    size_t index = (size_t)(old - dict->list.items);
    jinja_value *items = relocate(run, &dict->list);
    if (items)
        items[index] = value;
}

typedef struct {
    jinja_run *run;
    const jinja_value *keys;
    bool reverse;
    size_t *spare;
} sorter;

/* A merge sort, since qsort is not stable and may misbehave when keys have no order. */
static void sort_indices(const sorter *sort, size_t *indices, size_t count)
{
    if (count < 2 || !jinja_spend(sort->run, count))
        return;
    size_t middle = count / 2;
    sort_indices(sort, indices, middle);
    sort_indices(sort, indices + middle, count - middle);
    size_t left = 0;
    size_t right = middle;
    for (size_t at = 0; at < count; at++) {
        bool take_left = right == count;
        if (left < middle && right < count && jinja_ok(sort->run)) {
            int order =
                jinja_compare(sort->run, sort->keys[indices[left]], sort->keys[indices[right]]);
            take_left = sort->reverse ? order >= 0 : order <= 0;
        }
        sort->spare[at] = indices[take_left ? left++ : right++];
    }
    memcpy(indices, sort->spare, count * sizeof *indices);
}

jinja_list jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool reverse)
{
    jinja_list sorted = {0};
    size_t count = MOEC_MIN(items.count, keys.count);
    size_t *indices = jinja_allocate(run, 2 * count * sizeof *indices);
    if (!indices)
        return sorted;
    for (size_t at = 0; at < count; at++)
        indices[at] = at;
    sorter sort = {.run = run, .keys = keys.items, .reverse = reverse, .spare = indices + count};
    sort_indices(&sort, indices, count);
    for (size_t at = 0; at < count; at++)
        jinja_push(run, &sorted, items.items[indices[at]]);
    return sorted;
}
