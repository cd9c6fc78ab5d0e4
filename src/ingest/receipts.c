#include "ingest/receipts.h"

#include <stdio.h>

#include "base/cursor.h"
#include "ingest/files.h"

#define MAGIC "PHAROSRC"
#define NAME "receipts"

/* Half of MQTT's 65,535 message numbers, so that no receipt outlives its number. */
enum { KEPT_RECEIPTS = 32768, FORMAT_VERSION = 1 };

typedef struct {
    uint64_t count, items[KEPT_RECEIPTS];
} Receipts;

Status receipts_add(Ingest *ingest, Span origin, Error *err) {
    pthread_mutex_lock(&ingest->lock);
    MapSlot *slot = map_put(&ingest->receipts, &ingest->arena, origin.at, sizeof(uint64_t));
    if (slot && !slot->value) slot->value = ARENA_NEW(&ingest->arena, Receipts, 1);
    Receipts *receipts = slot ? slot->value : NULL;
    for (size_t at = sizeof(uint64_t); receipts && at < origin.size; at += sizeof(uint64_t))
        memcpy(&receipts->items[receipts->count++ % KEPT_RECEIPTS], origin.at + at,
               sizeof(uint64_t));
    pthread_mutex_unlock(&ingest->lock);
    return receipts ? ST_OK : error_nomem(err);
}

bool receipts_have(Ingest *ingest, uint64_t identity, uint64_t receipt) {
    pthread_mutex_lock(&ingest->lock);
    const Receipts *receipts = map_get(&ingest->receipts, &identity, sizeof identity);
    bool is_found = false;
    for (uint64_t age = 1; receipts && !is_found && age <= MIN(receipts->count, KEPT_RECEIPTS);
         age++)
        is_found = receipts->items[(receipts->count - age) % KEPT_RECEIPTS] == receipt;
    pthread_mutex_unlock(&ingest->lock);
    return is_found;
}

static Status decode(Ingest *ingest, Cursor c, Error *err) {
    TRY(stamp_check(&c, MAGIC, FORMAT_VERSION, "a file of receipts", err));
    while (c.left) {
        size_t size = cursor_le(&c, 4);
        Span origin = {(const char *)cursor_take(&c, size), size};
        if (c.failed || !size || size % sizeof(uint64_t))
            return error_set(err, ST_CORRUPT, "it is damaged");
        TRY(receipts_add(ingest, origin, err));
    }
    return ST_OK;
}

Status receipts_load(Ingest *ingest, Error *err) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" NAME, ingest->lake->ingest);
    Buffer bytes = {0};
    Status st = path_load(path, UINT32_MAX, &bytes, err);
    if (!st) st = decode(ingest, cursor_over(bytes.data, bytes.size), err);
    buffer_free(&bytes);
    return st && st != ST_NOT_FOUND ? error_wrap(err, st, "%s", path) : ST_OK;
}

Status receipts_save(void *context, Error *err) {
    Ingest *ingest = context;
    Buffer bytes = {0};
    buffer_puts(&bytes, MAGIC);
    buffer_le(&bytes, FORMAT_VERSION, 4);
    pthread_mutex_lock(&ingest->lock);
    bool has_any = ingest->receipts.count;
    for (size_t i = 0; i < ingest->receipts.capacity; i++) {
        const MapSlot *slot = &ingest->receipts.slots[i];
        const Receipts *receipts = slot->value;
        if (!receipts) continue;
        uint64_t kept = MIN(receipts->count, KEPT_RECEIPTS);
        buffer_le(&bytes, (1 + kept) * sizeof(uint64_t), 4);
        buffer_append(&bytes, slot->key, sizeof(uint64_t));
        for (uint64_t at = receipts->count - kept; at < receipts->count; at++)
            buffer_le(&bytes, receipts->items[at % KEPT_RECEIPTS], sizeof(uint64_t));
    }
    pthread_mutex_unlock(&ingest->lock);
    Status st = buffer_status(&bytes, err);
    if (!st && has_any) st = file_store(ingest->lake->ingest, NAME, buffer_span(&bytes), err);
    buffer_free(&bytes);
    return st;
}
