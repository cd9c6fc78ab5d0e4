/* Arrow IPC: the file as it is, so that readers can map it, and the stream compressed. */
#include "query/output/writer.h"
#include "wire/ipc_writer.h"

typedef struct {
    Output *output;
    IpcWriter *writer;
} Ipc;

static Status encode_batch(void *context, Batch *batch, Error *err) {
    const Ipc *ipc = context;
    return ipc_encode(ipc->writer, batch->parts, batch->part_count, batch->state, err);
}

static Status send_batch(void *context, Batch *batch, Error *err) {
    const Ipc *ipc = context;
    IpcBatch *encoded = batch->state;
    TRY(ipc_write_batch(ipc->writer, encoded, err));
    TRY(output_send(ipc->output, &encoded->dictionaries, err));
    return output_send(ipc->output, &encoded->records, err);
}

static void free_batch(void *state) {
    ipc_batch_free(state);
}

/* An array of no rows, whose only content is the first offset. */
static ArrowArray *empty_array(const ArrowSchema *schema, Arena *arena) {
    static const int64_t zeros[2];
    static const void *buffers[] = {NULL, zeros, zeros};
    ArrowArray *array = ARENA_NEW(arena, ArrowArray, 1);
    ArrowArray **children = ARENA_NEW(arena, ArrowArray *, (size_t)schema->n_children);
    if (!array || !children) return NULL;
    *array = (ArrowArray){.n_buffers = COUNT_OF(buffers),
                          .buffers = buffers,
                          .n_children = schema->n_children,
                          .children = children};
    for (int64_t i = 0; i < schema->n_children; i++)
        if (!(children[i] = empty_array(schema->children[i], arena))) return NULL;
    if (schema->dictionary && !(array->dictionary = empty_array(schema->dictionary, arena)))
        return NULL;
    return array;
}

/* Some clients take their columns from the first batch, so an empty result has one too. */
static Status send_empty_batch(Ipc *ipc, const ArrowSchema *schema, Error *err) {
    IpcBatch encoded = {0};
    Batch batch = {empty_array(schema, &ipc->output->arena), 1, .state = &encoded};
    Status st = batch.parts ? encode_batch(ipc, &batch, err) : error_nomem(err);
    if (!st) st = send_batch(ipc, &batch, err);
    ipc_batch_free(&encoded);
    return st;
}

static Status write_ipc(Output *output, IpcOptions options, Error *err) {
    static const ArrowSchema no_columns = {.format = "+s", .name = ""};
    BatchSteps steps = {encode_batch, send_batch, sizeof(IpcBatch), free_batch,
                        !options.is_compressed};
    const ArrowSchema *schema = output->result ? result_schema(output->result) : &no_columns;
    Ipc ipc = {.output = output};
    TRY(ipc_writer_create(schema, options, &ipc.writer, err));
    Status st = ipc_write_start(ipc.writer, &output->preamble, err);
    if (!st) st = output_batches(output, &steps, &ipc, err);
    if (!st && !output->rows) st = send_empty_batch(&ipc, schema, err);
    if (!st) st = ipc_write_end(ipc.writer, &output->preamble, err);
    ipc_writer_destroy(ipc.writer);
    return st;
}

Status write_arrow_file(Output *output, Error *err) {
    return write_ipc(output, (IpcOptions){.is_file = true}, err);
}

Status write_arrow_stream(Output *output, Error *err) {
    return write_ipc(output, (IpcOptions){.is_compressed = true}, err);
}

static Status write_plain_stream(Output *output, Error *err) {
    return write_ipc(output, (IpcOptions){0}, err);
}

const Writer plain_arrow_stream = {.write = write_plain_stream, .is_binary = true};
