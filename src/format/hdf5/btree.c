#include "format/hdf5/btree.h"

enum { ANY_LEVEL = -1, MAX_DEPTH = 32, NODE_OVERHEAD = SIGNATURE_SIZE + 2 + SUM_SIZE };

static const char NODE[] = "B-tree node";

typedef struct {
    const uint8_t *bytes;
    size_t count, size;
} Records;

static Bytes record_at(Records records, size_t index) {
    return (Bytes){records.bytes + index * records.size, records.size};
}

/* How many records are not after what is sought. */
static size_t count_up_to(Records records, RecordCompare *compare, const void *sought) {
    size_t low = 0, high = records.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare(sought, record_at(records, middle)) < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Each record is a key and a child's address. Levels must fall by one, so there is no cycle. */
static Status btree1_node(File *file, uint64_t address, uint64_t type, size_t key_size, int *level,
                          Records *out) {
    size_t header_size = 8 + 2 * file->super.address_size;
    /* A node has room for two records at least, and a small variable needs no more. */
    size_t record_size = key_size + file->super.address_size;
    Cursor c;
    TRY(file_get(
        file, &(Structure){NODE, address, header_size + 2 * record_size, .signature = "TREE"}, &c));
    bool has_type = cursor_le(&c, 1) == type;
    int found = (int)cursor_le(&c, 1);
    if (!has_type || (*level != ANY_LEVEL && found != *level)) return file_damaged(file, NODE);
    *level = found;
    *out = (Records){.count = cursor_le(&c, 2), .size = record_size};
    cursor_take(&c, 2 * file->super.address_size);
    if (out->count > 2)
        TRY(file_get(
            file, &(Structure){NODE, address + header_size, .size = out->count * out->size}, &c));
    out->bytes = c.at;
    return ST_OK;
}

static Status btree1_walk_level(File *file, uint64_t address, int level, RecordVisit *visit,
                                void *context) {
    Records records;
    TRY(btree1_node(file, address, BTREE1_GROUP, file->super.length_size, &level, &records));
    for (size_t i = 0; i < records.count; i++) {
        Cursor child = cursor_of(record_at(records, i));
        take_length(file, &child);
        TRY(level ? btree1_walk_level(file, take_address(file, &child), level - 1, visit, context)
                  : visit(file, context, take_rest(&child)));
    }
    return ST_OK;
}

Status btree1_walk(File *file, uint64_t address, RecordVisit *visit, void *context) {
    return btree1_walk_level(file, address, ANY_LEVEL, visit, context);
}

Status btree1_find(File *file, uint64_t address, size_t key_size, RecordCompare *compare,
                   const void *sought, Bytes *out) {
    for (int level = ANY_LEVEL;; level--) {
        Records records;
        TRY(btree1_node(file, address, BTREE1_CHUNKS, key_size, &level, &records));
        size_t count = count_up_to(records, compare, sought);
        *out = count ? record_at(records, count - 1) : (Bytes){0};
        if (!count || !level) return ST_OK;
        Cursor child = cursor_over(out->data + key_size, out->size - key_size);
        address = take_address(file, &child);
    }
}

typedef struct {
    uint64_t address, count;
    size_t depth;
} NodeLink;

typedef struct {
    size_t record_size, count_size;
    uint8_t link_sizes[MAX_DEPTH]; /* of a child's entry in a node, by the node's depth */
    NodeLink root;
} Btree2;

static Status btree2_open(File *file, uint64_t address, Btree2 *tree) {
    size_t address_size = file->super.address_size;
    size_t size = NODE_OVERHEAD + 12 + address_size + file->super.length_size;
    Cursor c;
    TRY(file_get(file, &(Structure){"B-tree", address, size, "BTHD", true}, &c));
    cursor_take(&c, 2);
    uint64_t node_size = cursor_le(&c, 4);
    *tree = (Btree2){.record_size = cursor_le(&c, 2)};
    tree->root.depth = cursor_le(&c, 2);
    cursor_take(&c, 2);
    tree->root.address = take_address(file, &c);
    tree->root.count = cursor_le(&c, 2);
    if (!tree->record_size || node_size < NODE_OVERHEAD || tree->root.depth >= MAX_DEPTH)
        return file_damaged(file, "B-tree");

    /* The counts in a link are as wide as a full node and a full subtree need. */
    uint64_t room = node_size - NODE_OVERHEAD, below = room / tree->record_size;
    tree->count_size = width_for(below);
    for (size_t depth = 1; depth <= tree->root.depth; depth++) {
        size_t link = address_size + tree->count_size + (depth > 1 ? width_for(below) : 0);
        uint64_t most = (room - link) / (tree->record_size + link);
        tree->link_sizes[depth] = (uint8_t)link;
        below = (most + 1) * below + most;
    }
    return ST_OK;
}

static Status btree2_node(File *file, const Btree2 *tree, NodeLink node, Records *out) {
    uint64_t size =
        node.count * tree->record_size + (node.count + 1) * tree->link_sizes[node.depth];
    const char *signature = node.depth ? "BTIN" : "BTLF";
    Cursor c;
    TRY(file_get(file, &(Structure){NODE, node.address, NODE_OVERHEAD + size, signature, true},
                 &c));
    *out = (Records){c.at + 2, node.count, tree->record_size};
    return ST_OK;
}

/* The links follow the records. */
static NodeLink btree2_child(const File *file, const Btree2 *tree, size_t depth, Records records,
                             size_t index) {
    size_t size = tree->link_sizes[depth];
    Cursor c = cursor_over(records.bytes + records.count * records.size + index * size, size);
    uint64_t address = take_address(file, &c);
    return (NodeLink){address, take_number(&c, tree->count_size), depth - 1};
}

static Status btree2_walk_node(File *file, const Btree2 *tree, NodeLink node, RecordVisit *visit,
                               void *context) {
    Records records;
    TRY(btree2_node(file, tree, node, &records));
    for (size_t i = 0; i <= records.count; i++) {
        if (node.depth)
            TRY(btree2_walk_node(file, tree, btree2_child(file, tree, node.depth, records, i),
                                 visit, context));
        if (i < records.count) TRY(visit(file, context, record_at(records, i)));
    }
    return ST_OK;
}

Status btree2_walk(File *file, uint64_t address, RecordVisit *visit, void *context) {
    Btree2 tree;
    TRY(btree2_open(file, address, &tree));
    if (tree.root.address == NO_ADDRESS) return ST_OK;
    return btree2_walk_node(file, &tree, tree.root, visit, context);
}

Status btree2_find(File *file, uint64_t address, RecordCompare *compare, const void *sought,
                   Bytes *out) {
    Btree2 tree;
    TRY(btree2_open(file, address, &tree));
    *out = (Bytes){0};
    for (NodeLink node = tree.root; node.address != NO_ADDRESS;) {
        Records records;
        TRY(btree2_node(file, &tree, node, &records));
        size_t count = count_up_to(records, compare, sought);
        if (count && !compare(sought, record_at(records, count - 1)))
            *out = record_at(records, count - 1);
        if (out->data || !node.depth) break;
        node = btree2_child(file, &tree, node.depth, records, count);
    }
    return ST_OK;
}
