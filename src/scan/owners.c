#include "scan/owners.h"

#include <stdlib.h>

#include "array/chunks.h"

typedef struct Answer {
    struct Answer *next;
    const void *subject;
    Cells cells; /* without data if the work has failed */
} Answer;

typedef struct OwnerBlock {
    Block block;
    Arena arena;
    Answer *answers;
} OwnerBlock;

bool owners_settle(const Block *block, const uint32_t *columns, size_t count) {
    const Part *part = block->part;
    bool varies = false;
    for (size_t i = 0; part->ragged && !block->is_of_owners && i < count; i++) {
        const Slot *slot = &part->slots[part->plan->slot_of_column[columns[i]]];
        if (slot->axes && !slot->follows_owner) return false;
        varies |= slot->follows_owner;
    }
    return varies;
}

static Status start(Part *part, Error *err) {
    OwnerBlock *owners = calloc(1, sizeof *owners);
    if (!owners) return error_nomem(err);
    Box box = part->grid;
    box.count[0] = ragged_owners(part->ragged).count;
    owners->block = (Block){part, .arena = &owners->arena, .is_of_owners = true};
    Status st = block_start(&owners->block, &box, err);
    if (st) owners_free(owners);
    part->owners = st ? NULL : owners;
    return st;
}

/* Call with owners_lock held. */
static Status recall(Block *block, OwnerWork *work, const void *subject, Cells *out, Error *err) {
    if (!block->part->owners) TRY(start(block->part, err));
    OwnerBlock *owners = block->part->owners;
    Answer *answer = owners->answers;
    while (answer && answer->subject != subject) answer = answer->next;
    if (!answer) {
        owners->block.reader = block->reader;
        Status st = work(&owners->block, subject, out, err);
        if (st != ST_INVALID) TRY(st);
        if (!(answer = ARENA_NEW(&owners->arena, Answer, 1))) return error_nomem(err);
        *answer = (Answer){owners->answers, subject, st ? (Cells){0} : *out};
        owners->answers = answer;
    }
    *out = answer->cells;
    return out->values.data ? ST_OK : error_set(err, ST_INVALID, "it fails for some instance");
}

Status owners_recall(Block *block, OwnerWork *work, const void *subject, Cells *out, Error *err) {
    pthread_mutex_lock(&block->part->owners_lock);
    Status st = recall(block, work, subject, out, err);
    pthread_mutex_unlock(&block->part->owners_lock);
    return st;
}

static Status load_column(Block *owners, const void *column, Cells *out, Error *err) {
    const Cells *cells;
    TRY(block_column(owners, *(const uint32_t *)column, &cells, err));
    *out = *cells;
    return ST_OK;
}

Status owners_column(Block *block, uint32_t column, Cells *out, Error *err) {
    const ScanPlan *plan = block->part->plan;
    /* Opened first, so that a fault of the column is reported as it is. */
    TRY(block_slot(block, column, &(const Slot *){NULL}, err));
    return owners_recall(block, load_column, &plan->column_of_slot[plan->slot_of_column[column]],
                         out, err);
}

static Status evaluate(Block *owners, const void *expression, Cells *out, Error *err) {
    return block_evaluate(owners, (Expression *)expression, out, err);
}

Status owners_evaluate(Block *block, Expression *expression, Cells *out, Error *err) {
    return owners_recall(block, evaluate, expression, out, err);
}

Span owners_of_block(const Block *block) {
    const Ragged *ragged = block->part->ragged;
    Owners owners = ragged_owners(ragged);
    if (!owners.first_rows) return (Span){0, owners.count};
    uint64_t first = ragged_owner_at(ragged, block->box.start[0]),
             last = ragged_owner_at(ragged, block->box.start[0] + block->box.count[0] - 1);
    return (Span){first, last - first + 1};
}

Span owners_rows(const Block *block, Span owners) {
    const int64_t *first_rows = ragged_owners(block->part->ragged).first_rows + owners.start;
    int64_t origin = (int64_t)block->box.start[0], first = MAX(first_rows[0] - origin, 0),
            end = MIN(first_rows[owners.count] - origin, (int64_t)block->box.count[0]);
    return (Span){(uint64_t)first, (uint64_t)(end - first)};
}

#define GATHER(T) \
    for (size_t i = 0; i < rows; i++) ((T *)to)[i] = ((const T *)from)[indices[i] + 1]

KERNEL static void gather(void *restrict to, const void *from, size_t size, const int32_t *indices,
                          size_t rows) {
    switch (size) {
    case 1: GATHER(uint8_t); break;
    case 4: GATHER(uint32_t); break;
    default: GATHER(uint64_t);
    }
}

void *owners_spread(const Block *block, const void *cells, size_t cell_size) {
    const int32_t *indices = ragged_owners(block->part->ragged).indices;
    char *spread = arena_alloc(block->arena, block->box.count[0], cell_size);
    if (!spread) return NULL;
    if (indices) {
        gather(spread, cells, cell_size, indices + block->box.start[0], block->box.count[0]);
        return spread;
    }
    Span owners = owners_of_block(block);
    for (uint64_t i = owners.start; i < owners.start + owners.count; i++) {
        Span rows = owners_rows(block, (Span){i, 1});
        cells_fill(spread + rows.start * cell_size, rows.count, (const char *)cells + i * cell_size,
                   cell_size);
    }
    return spread;
}

void owners_free(OwnerBlock *owners) {
    if (owners) arena_free(&owners->arena);
    free(owners);
}
