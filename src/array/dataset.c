#include "array/dataset.h"

#include <stdlib.h>

/* Longer names always count as wanted, which costs time and changes no answer. */
enum { LONGEST_FOLDED = 512 };

static Status wanted_put(Wanted *wanted, const char *name, size_t length, Error *err) {
    char folded[LONGEST_FOLDED];
    if (length > sizeof folded) return ST_OK;
    name_fold(name, length, folded);
    MapSlot *slot = map_put(&wanted->names, &wanted->arena, folded, length);
    if (!slot) return error_nomem(err);
    slot->value = wanted;
    wanted->lengths |= UINT64_C(1) << length % 64;
    return ST_OK;
}

Status wanted_add(Wanted *wanted, const char *name, Error *err) {
    size_t length = strlen(name);
    for (size_t end = 1; end < MIN(length, (size_t)LONGEST_FOLDED); end++)
        if (name[end] == '.' || name[end] == '/') TRY(wanted_put(wanted, name, end, err));
    wanted->has_dotted_name |= strchr(name, '.') != NULL;
    return wanted_put(wanted, name, length, err);
}

bool wanted_has(const Wanted *wanted, const char *name) {
    if (!wanted) return true;
    for (const char *end = name + strlen(name);; name++) {
        char folded[LONGEST_FOLDED];
        size_t length = (size_t)(end - name);
        if (length > sizeof folded) return true;
        if (wanted->lengths >> length % 64 & 1) {
            name_fold(name, length, folded);
            if (map_get(&wanted->names, folded, length)) return true;
        }
        if (!(name = memchr(name, '/', length))) return false;
    }
}

void wanted_free(Wanted *wanted) {
    map_free(&wanted->names);
    arena_free(&wanted->arena);
    *wanted = (Wanted){0};
}

Dataset *dataset_create(void) {
    static atomic_uint_fast64_t last_id;
    Dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset) return NULL;
    dataset->id = ++last_id;
    pthread_mutex_init(&dataset->lock, NULL);
    atomic_init(&dataset->references, 1);
    return dataset;
}

Dataset *dataset_retain(Dataset *dataset) {
    dataset->references++;
    return dataset;
}

void dataset_release(Dataset *dataset) {
    if (!dataset || --dataset->references) return;
    if (dataset->release) dataset->release(dataset);
    pthread_mutex_destroy(&dataset->lock);
    arena_free(&dataset->arena);
    free(dataset);
}

const Attribute *attributes_find(Attributes attributes, const char *name) {
    for (size_t i = 0; i < attributes.count; i++) {
        const Attribute *attribute = &attributes.items[i];
        if (attribute->name[0] == name[0] && !strcmp(attribute->name, name)) return attribute;
    }
    return NULL;
}

const Text *attributes_text(Attributes attributes, const char *name) {
    const Attribute *attribute = attributes_find(attributes, name);
    bool is_text = attribute && attribute->values.type == TYPE_TEXT && attribute->values.count == 1;
    return is_text ? attribute->values.data : NULL;
}

char *name_copy(Arena *arena, const char *bytes, size_t size) {
    if (size > UINT32_MAX) return NULL;
    uint8_t all_bits = 0;
    for (size_t i = 0; i < size; i++) all_bits |= (uint8_t)bytes[i];
    if (all_bits < 0x80) return arena_strndup(arena, bytes, size);
    Text text = text_borrow(bytes, (uint32_t)size);
    return text_make_utf8(arena, &text) ? arena_strndup(arena, text_data(&text), text.size) : NULL;
}

void name_fold(const char *name, size_t length, char *out) {
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] + ('a' - 'A') : name[i]);
}
