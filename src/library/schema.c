#include "library/schema.h"

#include <stdlib.h>

#include "query/output/output.h"

/* Each node owns its memory, since a consumer may move a child out of its parent. */
static void release(ArrowSchema *schema) {
    for (int64_t i = 0; i < schema->n_children; i++)
        if (schema->children[i]->release) schema->children[i]->release(schema->children[i]);
    if (schema->dictionary && schema->dictionary->release)
        schema->dictionary->release(schema->dictionary);
    arena_free(schema->private_data);
    free(schema->private_data);
    schema->release = NULL;
}

/* Metadata is a count of pairs, then each key and value after its length. */
static int32_t read_int32(const char *at) {
    int32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static void put_sized(Buffer *out, const char *text, size_t size) {
    buffer_le(out, size, sizeof(int32_t));
    buffer_append(out, text, size);
}

static const char *join_metadata(const ArrowSchema *schema, Attributes all, Arena *arena) {
    Buffer joined = {0};
    const char *own = schema->metadata ? schema->metadata : "\0\0\0";
    int32_t count = read_int32(own);
    size_t size = sizeof count;
    for (int32_t i = 0; i < 2 * count; i++) size += sizeof count + (size_t)read_int32(own + size);
    buffer_append(&joined, own, size);
    bool is_number = strchr("cCsSiIlLfg", *schema->format);
    for (size_t i = 0; i < all.count; i++) {
        const Attribute *at = &all.items[i];
        const Text *text = at->values.data;
        if (!type_is_text(at->values.type) || at->values.count != 1 ||
            !attribute_still_holds(at->name, all, is_number))
            continue;
        put_sized(&joined, at->name, strlen(at->name));
        put_sized(&joined, text_data(text), text->size);
        count++;
    }
    char *copy = joined.failed ? NULL : arena_copy(arena, joined.data, joined.size);
    if (copy) memcpy(copy, &count, sizeof count);
    buffer_free(&joined);
    return copy;
}

static bool copy_node(const ArrowSchema *from, Attributes own, const Attributes *of_children,
                      ArrowSchema *out);

static bool fill(const ArrowSchema *from, Attributes own, const Attributes *of_children,
                 ArrowSchema *out) {
    Arena *arena = out->private_data;
    size_t count = (size_t)from->n_children;
    ArrowSchema *nodes = ARENA_NEW(arena, ArrowSchema, count + 1);
    out->children = ARENA_NEW(arena, ArrowSchema *, count);
    out->format = arena_strdup(arena, from->format);
    out->name = arena_strdup(arena, from->name ? from->name : "");
    if (!nodes || !out->children || !out->format || !out->name) return false;
    if ((from->metadata || own.count) && !(out->metadata = join_metadata(from, own, arena)))
        return false;
    for (size_t i = 0; i < count; i++) {
        out->children[out->n_children++] = &nodes[i];
        if (!copy_node(from->children[i], of_children ? of_children[i] : (Attributes){0}, NULL,
                       &nodes[i]))
            return false;
    }
    if (from->dictionary) out->dictionary = &nodes[count];
    return !from->dictionary || copy_node(from->dictionary, (Attributes){0}, NULL, out->dictionary);
}

static bool copy_node(const ArrowSchema *from, Attributes own, const Attributes *of_children,
                      ArrowSchema *out) {
    Arena *arena = calloc(1, sizeof *arena);
    if (!arena) return false;
    *out = (ArrowSchema){.flags = from->flags, .release = release, .private_data = arena};
    if (fill(from, own, of_children, out)) return true;
    release(out);
    return false;
}

bool schema_export(const ArrowSchema *schema, const Attributes *attributes, ArrowSchema *out) {
    return copy_node(schema, (Attributes){0}, attributes, out);
}
