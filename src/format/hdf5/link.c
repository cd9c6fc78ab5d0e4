#include "format/hdf5/link.h"

enum { MAX_LINKS = 1 << 20, MAX_HOPS = 16, MAX_SPELLINGS = 32 };

#define NOT_COORDINATE "_nc4_non_coord_"

static Status add_link(File *file, LinkKind kind, Bytes name, uint64_t address, Bytes target,
                       Buffer *links) {
    if (!name.size || memchr(name.data, 0, name.size)) return file_damaged(file, "link");
    if (links->size / sizeof(Link) >= MAX_LINKS)
        return error_set(file->err, ST_LIMIT, "more than %d links", MAX_LINKS);
    Link *link = buffer_extend(links, sizeof *link);
    if (link) *link = (Link){.kind = kind, .name = name, .address = address, .target = target};
    return buffer_status(links, file->err);
}

/* IV.A.2.g. */
static Status visit_message(File *file, void *links, Bytes message) {
    enum { HAS_ORDER = 4, HAS_KIND = 8, HAS_CHARSET = 16 };
    Cursor c = cursor_of(message);
    uint64_t version = cursor_le(&c, 1), flags = cursor_le(&c, 1);
    uint64_t kind = flags & HAS_KIND ? cursor_le(&c, 1) : LINK_HARD;
    cursor_take(&c, (flags & HAS_ORDER ? 8 : 0) + (flags & HAS_CHARSET ? 1 : 0));
    Bytes name = take_bytes(&c, take_number(&c, (size_t)1 << (flags & 3)));
    uint64_t address = kind == LINK_HARD ? take_address(file, &c) : NO_ADDRESS;
    Bytes target = take_bytes(&c, kind == LINK_SOFT ? cursor_le(&c, 2) : 0);
    if (c.failed || version != 1) return file_damaged(file, "link");
    return add_link(file, (LinkKind)MIN(kind, LINK_EXTERNAL), name, address, target, links);
}

typedef struct {
    Cursor heap;
    Buffer *links;
} SymbolTable;

/* Empty if the offset is wrong. */
static Bytes heap_text(Cursor heap, uint64_t offset) {
    cursor_take(&heap, offset);
    const char *text = cursor_string(&heap);
    return (Bytes){(const uint8_t *)text, text ? strlen(text) : 0};
}

/* III.B and III.C. */
static Status visit_symbols(File *file, void *context, Bytes child) {
    static const char what[] = "symbol table";
    enum { HEADER_SIZE = 8, CACHES_SOFT_LINK = 2 };
    const SymbolTable *table = context;
    Cursor c = cursor_of(child);
    uint64_t address = take_address(file, &c);
    size_t entry_size = file->super.length_size + file->super.address_size + 24;
    TRY(file_get(file, &(Structure){what, address, HEADER_SIZE, .signature = "SNOD"}, &c));
    cursor_take(&c, 2);
    uint64_t size = cursor_le(&c, 2) * entry_size;
    TRY(file_get(file, &(Structure){what, address + HEADER_SIZE, .size = size}, &c));
    while (c.left) {
        Cursor entry = cursor_split(&c, entry_size);
        Bytes name = heap_text(table->heap, take_length(file, &entry)), target = {0};
        uint64_t object = take_address(file, &entry);
        bool is_soft = cursor_le(&entry, 4) == CACHES_SOFT_LINK;
        cursor_take(&entry, 4);
        if (is_soft) target = heap_text(table->heap, cursor_le(&entry, 4));
        TRY(file_spend(file, name.size + target.size));
        TRY(add_link(file, is_soft ? LINK_SOFT : LINK_HARD, name, object, target, table->links));
    }
    return ST_OK;
}

static Status read_sieved(File *file, const Header *group, Sieve *sieve, Buffer *out) {
    static const char what[] = "local heap";
    Bytes message;
    TRY(header_get(file, group, MESSAGE_SYMBOL_TABLE, &message));
    if (!message.data) return header_each(file, group, MESSAGE_LINK, sieve, visit_message, out);
    Cursor c = cursor_of(message);
    uint64_t tree = take_address(file, &c), heap = take_address(file, &c);
    size_t length_size = file->super.length_size;
    uint64_t size = 8 + 2 * length_size + file->super.address_size;
    TRY(file_get(file, &(Structure){what, heap, size, .signature = "HEAP"}, &c));
    cursor_take(&c, 4);
    size = take_length(file, &c);
    cursor_take(&c, length_size);
    SymbolTable table = {.links = out};
    TRY(file_get(file, &(Structure){what, take_address(file, &c), .size = size}, &table.heap));
    return btree1_walk(file, tree, visit_symbols, &table);
}

/* Two hashes for each name. False where a name's stored bytes may differ from its spelling. */
static bool hash_spellings(const Wanted *wanted, uint32_t *out) {
    char marked[256] = NOT_COORDINATE, *name = marked + strlen(NOT_COORDINATE);
    for (size_t i = 0; i < wanted->spelling_count; i++) {
        char *end = name;
        for (const char *at = wanted->spellings[i]; *at; *end++ = *at++)
            if (*at & 0x80 || end == marked + sizeof marked) return false;
        *out++ = lookup3(name, (size_t)(end - name));
        *out++ = lookup3(marked, (size_t)(end - marked));
    }
    return true;
}

Status links_read(File *file, const Header *group, const Wanted *only, Buffer *out,
                  uint64_t *outline) {
    uint32_t hashes[2 * MAX_SPELLINGS];
    Sieve sieve = {0};
    if (only && only->outline && only->spelling_count <= MAX_SPELLINGS &&
        hash_spellings(only, hashes))
        sieve = (Sieve){hashes, .count = 2 * only->spelling_count};
    size_t before = out->size;
    TRY(read_sieved(file, group, &sieve, out));
    bool is_dense = sieve.outline;
    for (size_t at = before; !is_dense && at < out->size; at += sizeof(Link)) {
        Bytes name = ((const Link *)(out->data + at))->name;
        sieve.outline += hash_bytes(name.data, name.size);
    }
    *outline = MAX(sieve.outline, 1);
    if (!is_dense || !only || !sieve.hashes || *outline == only->outline) return ST_OK;
    out->size = before;
    return links_read(file, group, NULL, out, outline);
}

typedef struct {
    File *file;
    Map links; /* by their group's address and their name */
    Buffer key;
    size_t hops_left;
} Resolver;

static Bytes key_of(Resolver *resolver, uint64_t group, Bytes name) {
    resolver->key.size = 0;
    buffer_le(&resolver->key, group, sizeof group);
    buffer_append(&resolver->key, name.data, name.size);
    return (Bytes){resolver->key.data, resolver->key.size};
}

static uint64_t resolve(Resolver *resolver, const Link *link) {
    if (!link || link->kind == LINK_EXTERNAL) return NO_ADDRESS;
    if (link->kind == LINK_HARD) return link->address;
    if (!link->target.size || !resolver->hops_left) return NO_ADDRESS;
    resolver->hops_left--;
    uint64_t address = *link->target.data == '/' ? resolver->file->super.root : link->group;
    for (Cursor c = cursor_over(link->target.data, link->target.size); c.left; cursor_take(&c, 1)) {
        const uint8_t *slash = memchr(c.at, '/', c.left);
        Bytes name = take_bytes(&c, slash ? (size_t)(slash - c.at) : c.left);
        if (name.size && (name.size > 1 || *name.data != '.')) {
            Bytes key = key_of(resolver, address, name);
            address = resolve(resolver, map_get(&resolver->links, key.data, key.size));
        }
        if (address == NO_ADDRESS) break;
    }
    return address;
}

Status links_resolve(File *file, Link *links, size_t count) {
    Resolver resolver = {.file = file};
    for (size_t i = 0; i < count && !resolver.key.failed; i++) {
        Bytes key = key_of(&resolver, links[i].group, links[i].name);
        MapSlot *slot = map_put(&resolver.links, &file->opening->scratch, key.data, key.size);
        if (slot) slot->value = &links[i];
        resolver.key.failed |= !slot;
    }
    for (size_t i = 0; i < count; i++) {
        resolver.hops_left = MAX_HOPS;
        if (links[i].kind == LINK_SOFT) links[i].address = resolve(&resolver, &links[i]);
    }
    Status st = buffer_status(&resolver.key, file->err);
    map_free(&resolver.links);
    buffer_free(&resolver.key);
    return st;
}

Bytes link_shown_name(const Link *link) {
    size_t size = strlen(NOT_COORDINATE);
    bool is_marked = link->name.size > size && !memcmp(link->name.data, NOT_COORDINATE, size);
    return is_marked ? (Bytes){link->name.data + size, link->name.size - size} : link->name;
}
