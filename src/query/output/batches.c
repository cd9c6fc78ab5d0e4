/* The engine streams on one thread, so that thread only gathers rows and sends bytes. Encoding runs
 * on the workers, a ring of batches ahead. */
#include "query/output/errand.h"
#include "query/output/writer.h"
#include "wire/ipc_writer.h"

/* Together these bound the memory of a result, whatever its size and the number of workers. */
enum { BATCH_BYTES = 6 << 20, HUGE_BYTES = 64 << 20, MOST_SLOTS = 6 };
/* A batch this small is still in the core's cache when it is sent. Many gRPC clients also refuse
 * messages above 4 MiB. */
enum { CACHED_BYTES = 640 << 10 };
/* What the engine allocates for a column of an array, however few rows it has. */
enum { COLUMN_OVERHEAD = 1024 };

typedef struct Ring Ring;

typedef struct {
    Errand encoding;
    Ring *ring;
    Batch batch;
    Buffer parts;
    bool is_huge; /* its rows are so large that no other batch is made beside it */
} Slot;

struct Ring {
    Output *output;
    const BatchSteps *steps;
    void *context;
    IpcWriter *gauge; /* knows how many bytes an array holds */
    ArrowArray rest;  /* rows that no batch has taken yet */
    bool has_ended;
    uint64_t rows_gathered;
    size_t size, gathered, emitted; /* the last two count batches */
    Slot slots[MOST_SLOTS];
};

static Slot *slot_of(Ring *ring, size_t batch) {
    return &ring->slots[batch % MAX(ring->size, 1)];
}

/* An array that is cut in two stays with the later part, since batches are released in order. */
static ArrowArray take_rows(ArrowArray *from, uint64_t most) {
    ArrowArray part = *from;
    if ((uint64_t)from->length <= most) {
        from->release = NULL;
        return part;
    }
    part.release = NULL;
    part.length = (int64_t)most;
    from->offset += part.length;
    from->length -= part.length;
    return part;
}

static Status gather(Ring *ring, Slot *slot, Error *err) {
    Batch *batch = &slot->batch;
    uint64_t most_rows = ring->output->settings->batch_size;
    size_t most_bytes = ring->steps->is_a_copy ? CACHED_BYTES : BATCH_BYTES;
    batch->first_row = ring->rows_gathered;
    batch->rows = batch->bytes.size = 0;
    for (size_t bytes = 0; batch->rows < most_rows && bytes < most_bytes;) {
        if (!ring->rest.release) TRY(result_next(ring->output->result, &ring->rest, err));
        if ((ring->has_ended = !ring->rest.release)) break;
        ArrowArray *part = buffer_extend(&slot->parts, sizeof *part);
        if (!part) return error_nomem(err);
        *part = take_rows(&ring->rest, most_rows - batch->rows);
        bytes += ipc_encoded_size(ring->gauge, part) + (size_t)part->n_children * COLUMN_OVERHEAD;
        batch->rows += (uint64_t)part->length;
        slot->is_huge = bytes > HUGE_BYTES;
    }
    batch->parts = (ArrowArray *)slot->parts.data;
    batch->part_count = slot->parts.size / sizeof *batch->parts;
    ring->rows_gathered += batch->rows;
    return ST_OK;
}

static void release_parts(Slot *slot) {
    ArrowArray *parts = (ArrowArray *)slot->parts.data;
    for (size_t i = 0; i < slot->parts.size / sizeof *parts; i++)
        if (parts[i].release) parts[i].release(&parts[i]);
    slot->parts.size = 0;
}

static Status encode(Errand *errand, Error *err) {
    Slot *slot = (Slot *)errand;
    BatchStep *step = slot->ring->steps->encode;
    return step ? step(slot->ring->context, &slot->batch, err) : ST_OK;
}

static Status emit_oldest(Ring *ring, Error *err) {
    Slot *slot = slot_of(ring, ring->emitted);
    /* Better to work on batches that no worker has reached than to sleep until this one is done. */
    for (size_t i = ring->emitted++; i < ring->gathered && !errand_is_done(&slot->encoding); i++)
        errand_help(&slot_of(ring, i)->encoding);
    Status st = errand_finish(&slot->encoding, err);
    if (!st) st = access_check_cancelled(ring->output->access, err);
    if (!st)
        st = ring->steps->emit ? ring->steps->emit(ring->context, &slot->batch, err)
                               : output_send(ring->output, &slot->batch.bytes, err);
    if (!st) ring->output->rows += slot->batch.rows;
    release_parts(slot);
    if (slot->is_huge) buffer_free(&slot->batch.bytes);
    return st;
}

static bool oldest_is_encoded(Ring *ring) {
    return ring->emitted < ring->gathered &&
           errand_is_done(&slot_of(ring, ring->emitted)->encoding);
}

static Status turn(Ring *ring, Error *err) {
    while (!ring->has_ended) {
        Slot *slot = slot_of(ring, ring->gathered);
        TRY(gather(ring, slot, err));
        if (!slot->batch.rows) break;
        ring->gathered++;
        bool is_worth_a_worker = ring->steps->encode && !ring->has_ended && ring->size > 1;
        errand_start(&slot->encoding, is_worth_a_worker ? output_workers(ring->output) : NULL,
                     encode);
        while (ring->gathered - ring->emitted >= (slot->is_huge ? 1 : ring->size) ||
               oldest_is_encoded(ring))
            TRY(emit_oldest(ring, err));
    }
    while (ring->emitted < ring->gathered) TRY(emit_oldest(ring, err));
    return ST_OK;
}

static void ring_free(Ring *ring) {
    for (size_t i = 0; i < ring->size; i++) errand_abandon(&ring->slots[i].encoding);
    for (Slot *slot = ring->slots; slot < ring->slots + ring->size; slot++) {
        release_parts(slot);
        if (slot->batch.state && ring->steps->free_state)
            ring->steps->free_state(slot->batch.state);
        buffer_free(&slot->batch.bytes);
        buffer_free(&slot->parts);
    }
    if (ring->rest.release) ring->rest.release(&ring->rest);
    ipc_writer_destroy(ring->gauge);
}

Status output_batches(Output *output, const BatchSteps *steps, void *context, Error *err) {
    if (!output->result) return ST_OK;
    Ring ring = {.output = output, .steps = steps, .context = context};
    ring.size = steps->is_a_copy ? 1 : MIN(output->settings->worker_threads + 2, MOST_SLOTS);
    Status st = ipc_writer_create(result_schema(output->result), (IpcOptions){0}, &ring.gauge, err);
    for (Slot *slot = ring.slots; slot < ring.slots + ring.size; slot++) {
        slot->ring = &ring;
        if (!(slot->batch.state = arena_zero(&output->arena, 1, steps->state_size)))
            st = error_nomem(err);
    }
    if (!st) st = turn(&ring, err);
    ring_free(&ring);
    return st;
}
