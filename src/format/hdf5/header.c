#include "format/hdf5/header.h"

#include "format/hdf5/heap.h"

enum { IS_SHARED = 2, MAX_MESSAGES = 1 << 18, MAX_SHARED_HEAPS = 8 };

/* NetCDF puts the headers first, in among B-tree nodes of this size. Reading over those costs less
 * than a system call for each header. */
enum { BYTES_PER_LINK = 2600 };

static const char HEADER[] = "object header";

typedef struct {
    const uint8_t *bytes;
    uint16_t size;
    uint8_t type, flags;
} Message;

static size_t message_count(const Header *header) {
    return header->messages.size / sizeof(Message);
}

static Message message_at(const Header *header, size_t index) {
    return ((const Message *)header->messages.data)[index];
}

static Status add_messages(File *file, Bytes block, Header *header) {
    bool is_old = header->is_old;
    Cursor c = cursor_of(block);
    size_t prefix = is_old ? 8 : header->tracks_creation_order ? 6 : 4;
    while (c.left >= prefix) {
        uint64_t type = is_old ? cursor_le(&c, 2) : cursor_le(&c, 1);
        uint64_t size = cursor_le(&c, 2), flags = cursor_le(&c, 1);
        cursor_take(&c, prefix - 4 - is_old);
        const uint8_t *bytes = cursor_take(&c, size);
        if (c.failed || message_count(header) == MAX_MESSAGES) return file_damaged(file, HEADER);
        if (!type || type >= MESSAGE_TYPE_COUNT) continue;
        Message *message = buffer_extend(&header->messages, sizeof *message);
        if (!message) return error_nomem(file->err);
        *message = (Message){bytes, (uint16_t)size, (uint8_t)type, (uint8_t)flags};
        if (!header->first[type]) header->first[type] = (uint32_t)message_count(header);
    }
    return ST_OK;
}

static Status first_block(File *file, uint64_t address, Header *header, Cursor *out) {
    enum {
        LONGEST_PREFIX = 34,
        OLD_PREFIX = 16,
        TRACKS_ORDER = 4,
        HAS_LIMITS = 16,
        HAS_TIMES = 32
    };
    uint64_t left = file->super.size - MIN(address, file->super.size);
    Cursor start;
    TRY(file_get(file, &(Structure){HEADER, address, .size = MIN(left, LONGEST_PREFIX)}, &start));
    Cursor c = cursor_over(start.at, start.left);
    header->is_old = !take_signature(&c, "OHDR");
    if (header->is_old) {
        cursor_take(&c, 4);
        uint64_t size = cursor_le(&c, 4);
        if (c.failed || *start.at != 1) return file_damaged(file, HEADER);
        return file_get(file, &(Structure){HEADER, address + OLD_PREFIX, .size = size}, out);
    }
    uint64_t version = cursor_le(&c, 1), flags = cursor_le(&c, 1);
    header->tracks_creation_order = flags & TRACKS_ORDER;
    cursor_take(&c, (flags & HAS_TIMES ? 16 : 0) + (flags & HAS_LIMITS ? 4 : 0));
    uint64_t size = take_number(&c, (size_t)1 << (flags & 3)), prefix = start.left - c.left;
    if (c.failed || version != 2 || size > left) return file_damaged(file, HEADER);
    TRY(file_get(file, &(Structure){HEADER, address, prefix + size + SUM_SIZE, .has_sum = true},
                 out));
    cursor_take(out, prefix);
    return ST_OK;
}

static Status add_block(File *file, Bytes block, Header *header) {
    TRY(add_messages(file, block, header));
    while (header->next < message_count(header) &&
           message_at(header, header->next).type != MESSAGE_CONTINUATION)
        header->next++;
    header->is_whole = header->next == message_count(header);
    return ST_OK;
}

Status header_start(File *file, uint64_t address, Header *out) {
    memset(out->first, 0, sizeof out->first);
    out->tracks_creation_order = false;
    out->messages.size = out->next = 0;
    Cursor block;
    TRY(first_block(file, address, out, &block));
    return add_block(file, take_rest(&block), out);
}

Status header_continue(File *file, Header *header) {
    Message message = message_at(header, header->next++);
    Cursor c = cursor_over(message.bytes, message.size), block;
    Structure next = {HEADER, take_address(file, &c), 0, header->is_old ? NULL : "OCHK",
                      !header->is_old};
    next.size = take_length(file, &c);
    if (c.failed) return file_damaged(file, HEADER);
    TRY(file_get(file, &next, &block));
    return add_block(file, take_rest(&block), header);
}

Status header_read(File *file, uint64_t address, Header *out) {
    TRY(header_start(file, address, out));
    while (!out->is_whole) TRY(header_continue(file, out));
    return ST_OK;
}

/* A message of another object, which may not be shared in turn through a third. */
static Status borrow_message(File *file, uint64_t address, MessageType type, Bytes *out) {
    Header header = {0};
    Status st = header_read(file, address, &header);
    if (!st && !header_has(&header, type)) st = file_damaged(file, "shared message");
    if (!st) {
        Message message = message_at(&header, header.first[type] - 1);
        *out = (Bytes){message.bytes, message.size};
        if (message.flags & IS_SHARED) st = file_damaged(file, "shared message");
    }
    buffer_free(&header.messages);
    return st;
}

typedef struct SharedHeaps {
    size_t count;
    uint64_t types[MAX_SHARED_HEAPS]; /* a bit for each type of message */
    FractalHeap heaps[MAX_SHARED_HEAPS];
} SharedHeaps;

/* III.I. */
static Status read_shared_heaps(File *file) {
    static const char what[] = "table of shared messages";
    SharedHeaps *shared = ARENA_NEW(&file->opening->scratch, SharedHeaps, 1);
    if (!shared) return error_nomem(file->err);
    Bytes message;
    TRY(borrow_message(file, file->super.extension, MESSAGE_SHARED_TABLE, &message));
    Cursor c = cursor_of(message);
    cursor_take(&c, 1);
    uint64_t address = take_address(file, &c), entry_size = 14 + 2 * file->super.address_size;
    shared->count = cursor_le(&c, 1);
    if (c.failed || shared->count > MAX_SHARED_HEAPS) return file_damaged(file, what);
    uint64_t size = SIGNATURE_SIZE + shared->count * entry_size + SUM_SIZE;
    TRY(file_get(file, &(Structure){what, address, size, "SMTB", true}, &c));
    for (size_t i = 0; i < shared->count; i++) {
        cursor_take(&c, 2);
        shared->types[i] = cursor_le(&c, 2);
        cursor_take(&c, 10 + file->super.address_size);
        address = take_address(file, &c);
        if (address != NO_ADDRESS) TRY(fractal_heap_read(file, address, 0, &shared->heaps[i]));
    }
    file->opening->shared = shared;
    return ST_OK;
}

static Status shared_heap_get(File *file, MessageType type, Bytes id, Bytes *out) {
    if (!file->opening->shared) TRY(read_shared_heaps(file));
    const SharedHeaps *shared = file->opening->shared;
    if (type == MESSAGE_OLD_FILL) type = MESSAGE_FILL;
    for (size_t i = 0; i < shared->count; i++)
        if (shared->types[i] >> type & 1) return fractal_heap_get(file, &shared->heaps[i], id, out);
    return file_damaged(file, "shared message");
}

Status message_follow(File *file, MessageType type, Bytes *message) {
    enum { IN_HEAP = 1 };
    Cursor c = cursor_of(*message);
    uint64_t version = cursor_le(&c, 1), place = cursor_le(&c, 1);
    if (version == 3 && place == IN_HEAP)
        return shared_heap_get(file, type, take_rest(&c), message);
    if (version == 1) cursor_take(&c, 6 + file->super.length_size);
    uint64_t address = take_address(file, &c);
    if (c.failed) return file_damaged(file, "shared message");
    return borrow_message(file, address, type, message);
}

static Status message_body(File *file, Message message, Bytes *out) {
    *out = (Bytes){message.bytes, message.size};
    return message.flags & IS_SHARED ? message_follow(file, message.type, out) : ST_OK;
}

Status header_get(File *file, const Header *header, MessageType type, Bytes *out) {
    *out = (Bytes){0};
    if (!header_has(header, type)) return ST_OK;
    return message_body(file, message_at(header, header->first[type] - 1), out);
}

typedef struct {
    MessageType type;
    Sieve *links;
    FractalHeap heap;
    RecordVisit *visit;
    void *context;
} Dense;

static bool sieve_picks(Sieve *sieve, uint64_t hash) {
    sieve->outline += hash * (hash | UINT64_C(1) << 32); /* not linear, so that no two cancel out */
    bool is_picked = !sieve->hashes;
    for (size_t i = 0; !is_picked && i < sieve->count; i++) is_picked = sieve->hashes[i] == hash;
    return is_picked;
}

/* A link's record is a hash and a heap id. An attribute's starts with the id and the flags. */
static Status visit_dense(File *file, void *context, Bytes bytes) {
    Cursor record = cursor_of(bytes);
    const Dense *dense = context;
    bool is_link = dense->type == MESSAGE_LINK;
    if (is_link && !sieve_picks(dense->links, cursor_le(&record, 4))) return ST_OK;
    Bytes id = take_bytes(&record, is_link ? record.left : 8), message;
    TRY(cursor_le(&record, 1) & IS_SHARED ? shared_heap_get(file, dense->type, id, &message)
                                          : fractal_heap_get(file, &dense->heap, id, &message));
    return dense->visit(file, dense->context, message);
}

Status header_each(File *file, const Header *header, MessageType type, Sieve *links,
                   RecordVisit *visit, void *context) {
    enum { HAS_CREATION_INDEX = 1 };
    Bytes body;
    for (size_t i = header->first[type]; i && i <= message_count(header); i++) {
        if (message_at(header, i - 1).type != type) continue;
        TRY(message_body(file, message_at(header, i - 1), &body));
        TRY(visit(file, context, body));
    }
    bool is_link = type == MESSAGE_LINK;
    TRY(header_get(file, header, is_link ? MESSAGE_LINK_INFO : MESSAGE_ATTRIBUTE_INFO, &body));
    if (!body.data || !header->is_whole) return ST_OK;
    Cursor c = cursor_of(body);
    cursor_take(&c, 1);
    if (cursor_le(&c, 1) & HAS_CREATION_INDEX) cursor_take(&c, is_link ? 8 : 2);
    uint64_t heap = take_address(file, &c), names = take_address(file, &c);
    if (c.failed) return file_damaged(file, HEADER);
    if (heap == NO_ADDRESS) return ST_OK;
    Dense dense = {.type = type, .links = links, .visit = visit, .context = context};
    TRY(fractal_heap_read(file, heap, is_link ? BYTES_PER_LINK : 0, &dense.heap));
    return btree2_walk(file, names, visit_dense, &dense);
}
