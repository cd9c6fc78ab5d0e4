#include "format/zarr/nodes.h"

#include <stdlib.h>

enum { MAX_DOCUMENT = 256 << 20, MAX_NODES = 100000, MAX_DEPTH = 32 };

typedef struct {
    Access *access;
    const char *folder;
    Nodes *nodes;
    size_t first; /* of the level at hand */
} Walk;

static void append_path(Buffer *out, const char *folder, const char *path) {
    buffer_printf(out, "%s%s%s", folder, *path ? "/" : "", path);
}

/* *out is NULL if the file is absent. */
static Status read_document(const Walk *walk, const char *path, const char *name, json_t **out,
                            Error *err) {
    Buffer full = {0}, text = {0};
    append_path(&full, walk->folder, path);
    append_path(&full, "", name);
    *out = NULL;
    Status st = buffer_status(&full, err);
    if (!st) st = store_read(walk->access, buffer_text(&full), MAX_DOCUMENT, &text, err);
    if (!st) st = metadata_parse((Bytes){(const uint8_t *)buffer_text(&text), text.size}, out, err);
    if (!st && !json_is_object(*out)) st = error_set(err, ST_CORRUPT, "not a JSON object");
    buffer_free(&full);
    buffer_free(&text);
    if (!st) return ST_OK;
    json_decref(*out);
    *out = NULL;
    return st == ST_NOT_FOUND ? ST_OK : error_wrap(err, st, "%s%s%s", path, *path ? "/" : "", name);
}

/* A name from metadata must not lead out of the store. */
static bool is_plain_path(const char *path, size_t length) {
    for (size_t start = 0, size; start < length; start += size + 1) {
        size = MIN(strcspn(path + start, "/"), length - start);
        if (size <= 2 && strspn(path + start, ".") >= size) return false;
    }
    return true;
}

static Status add_node(Nodes *nodes, const char *path, size_t length, Node **out, Error *err) {
    if (nodes->count == MAX_NODES)
        return error_set(err, ST_LIMIT, "more than %d groups and arrays", MAX_NODES);
    if (!is_plain_path(path, length))
        return error_set(err, ST_CORRUPT, "%s: not a valid name", path);
    Node *items = arena_grow(&nodes->arena, nodes->items, nodes->count, sizeof *items);
    if (!items) return error_nomem(err);
    nodes->items = items;
    *out = &items[nodes->count++];
    return ((*out)->path = arena_strndup(&nodes->arena, path, length)) ? ST_OK : error_nomem(err);
}

static void take_version3(Node *node, json_t *document) {
    if (!strcmp(metadata_text(document, "node_type"), "array")) node->array = json_incref(document);
    node->attributes = json_incref(json_object_get(document, "attributes"));
}

static Status add_consolidated3(Nodes *nodes, json_t *metadata, Error *err) {
    const char *path;
    json_t *document;
    json_object_foreach(metadata, path, document) {
        Node *node;
        TRY(add_node(nodes, path, strlen(path), &node, err));
        take_version3(node, document);
    }
    return ST_OK;
}

static Status add_consolidated2(Nodes *nodes, json_t *metadata, Error *err) {
    const char *key;
    json_t *document;
    json_object_foreach(metadata, key, document) {
        const char *slash = strrchr(key, '/'), *name = slash ? slash + 1 : key;
        bool is_array = !strcmp(name, ".zarray");
        if (!is_array && strcmp(name, ".zgroup")) continue;
        Node *node;
        TRY(add_node(nodes, key, slash ? (size_t)(slash - key) : 0, &node, err));
        const char *twin = arena_printf(&nodes->arena, "%.*s.zattrs", (int)(name - key), key);
        if (!twin) return error_nomem(err);
        node->array = is_array ? json_incref(document) : NULL;
        node->attributes = json_incref(json_object_get(metadata, twin));
    }
    return ST_OK;
}

static Status read_node(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Walk *walk = context;
    Node *node = &walk->nodes->items[walk->first + item];
    if (walk->nodes->version == 2) {
        TRY(read_document(walk, node->path, ".zarray", &node->array, err));
        return read_document(walk, node->path, ".zattrs", &node->attributes, err);
    }
    json_t *document;
    TRY(read_document(walk, node->path, "zarr.json", &document, err));
    take_version3(node, document);
    json_decref(document);
    return ST_OK;
}

static Status add_subfolders(const Walk *walk, const char *path, Error *err) {
    Arena *arena = &walk->nodes->arena;
    const char *folder = *path ? arena_printf(arena, "%s/%s", walk->folder, path) : walk->folder;
    EntryList entries;
    TRY(folder ? store_list(walk->access, folder, arena, &entries, err) : error_nomem(err));
    for (size_t i = 0; i < entries.count; i++) {
        const char *slash = strrchr(entries.items[i].path, '/');
        const char *name = slash ? slash + 1 : entries.items[i].path;
        if (!entries.items[i].is_folder || *name == '.') continue;
        if (*path && !(name = arena_printf(arena, "%s/%s", path, name))) return error_nomem(err);
        TRY(add_node(walk->nodes, name, strlen(name), &(Node *){0}, err));
    }
    return ST_OK;
}

/* Level by level, so that a bucket gets many requests at once. The root has been read. */
static Status walk_folders(Walk *walk, Error *err) {
    Nodes *nodes = walk->nodes;
    Store *store = walk->access->store;
    Pool *pool = store_is_remote(store, walk->folder) ? store_pool(store, walk->folder) : NULL;
    for (size_t depth = 0, end; walk->first < (end = nodes->count); depth++) {
        if (depth > MAX_DEPTH)
            return error_set(err, ST_LIMIT, "groups nest more than %d deep", MAX_DEPTH);
        for (size_t i = walk->first; i < end; i++)
            if (!nodes->items[i].array) TRY(add_subfolders(walk, nodes->items[i].path, err));
        walk->first = end;
        TRY(pool_for(pool, nodes->count - end, read_node, walk, err));
    }
    return ST_OK;
}

static Status read_version3(Walk *walk, json_t *document, Error *err) {
    Node *root;
    TRY(add_node(walk->nodes, "", 0, &root, err));
    take_version3(root, document);
    json_t *metadata =
        json_object_get(json_object_get(document, "consolidated_metadata"), "metadata");
    return json_object_size(metadata) ? add_consolidated3(walk->nodes, metadata, err)
                                      : walk_folders(walk, err);
}

static Status read_version2(Walk *walk, json_t *consolidated, Error *err) {
    json_t *metadata = json_object_get(consolidated, "metadata");
    if (json_object_size(metadata)) return add_consolidated2(walk->nodes, metadata, err);
    TRY(add_node(walk->nodes, "", 0, &(Node *){0}, err));
    TRY(read_node(walk, 0, 0, err));
    return walk_folders(walk, err);
}

static int compare_nodes(const void *a, const void *b) {
    return strcmp(((const Node *)a)->path, ((const Node *)b)->path);
}

Status nodes_read(Access *access, const char *folder, Nodes *out, Error *err) {
    Walk walk = {access, folder, out, 0};
    json_t *document;
    TRY(read_document(&walk, "", "zarr.json", &document, err));
    out->version = document ? 3 : 2;
    if (!document) TRY(read_document(&walk, "", ".zmetadata", &document, err));
    Status st = (out->version == 3 ? read_version3 : read_version2)(&walk, document, err);
    json_decref(document);
    if (!st && out->count) qsort(out->items, out->count, sizeof *out->items, compare_nodes);
    return st;
}

void nodes_free(Nodes *nodes) {
    for (size_t i = 0; i < nodes->count; i++) {
        json_decref(nodes->items[i].array);
        json_decref(nodes->items[i].attributes);
    }
    arena_free(&nodes->arena);
}
