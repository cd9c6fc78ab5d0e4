/* JSON: an object for each row, one a line, bare or inside an array. */
#include "query/output/text.h"
#include "query/output/writer.h"

typedef struct {
    Output *output;
    bool is_array;
    Bytes *keys; /* each with the punctuation around it */
} Json;

static Status encode_rows(void *context, Batch *batch, Error *err) {
    const Json *json = context;
    Buffer *out = &batch->bytes;
    bool is_first = batch->first_row == 0;
    for (const ArrowArray *part = batch->parts; part < batch->parts + batch->part_count; part++) {
        for (int64_t row = 0; row < part->length; row++, is_first = false) {
            if (json->is_array && !is_first) buffer_puts(out, ",\n");
            for (size_t i = 0; i < json->output->column_count; i++) {
                buffer_append(out, json->keys[i].data, json->keys[i].size);
                cell_append_json(out, cell_of(json->output->columns, part, i, row));
            }
            buffer_puts(out, json->is_array ? "}" : "}\n");
        }
    }
    return buffer_status(out, err);
}

static Status prepare_keys(Json *json, Error *err) {
    Output *output = json->output;
    if (!(json->keys = ARENA_NEW(&output->arena, Bytes, output->column_count)))
        return error_nomem(err);
    Buffer key = {0};
    for (size_t i = 0; i < output->column_count && !key.failed; i++) {
        key.size = 0;
        buffer_puts(&key, i ? "," : "{");
        text_append_json(&key, bytes_of(output->columns[i].name));
        buffer_puts(&key, ":");
        json->keys[i] = (Bytes){arena_copy(&output->arena, key.data, key.size), key.size};
        key.failed |= !json->keys[i].data;
    }
    Status st = buffer_status(&key, err);
    buffer_free(&key);
    return st;
}

static Status write_rows(Json *json, Error *err) {
    TRY(output_require_distinct_names(json->output, err));
    TRY(prepare_keys(json, err));
    return output_batches(json->output, &(BatchSteps){.encode = encode_rows}, json, err);
}

Status write_json(Output *output, Error *err) {
    buffer_puts(&output->preamble, "[");
    TRY(write_rows(&(Json){.output = output, .is_array = true}, err));
    buffer_puts(&output->preamble, "]\n");
    return ST_OK;
}

Status write_json_lines(Output *output, Error *err) {
    return write_rows(&(Json){.output = output}, err);
}
