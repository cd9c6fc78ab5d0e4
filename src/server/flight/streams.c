/* Arrow IPC for Flight: results on their way to the client, and small tables made from JSON. */
#include "server/flight/service.h"
#include "wire/arrow_type.h"
#include "wire/ipc_writer.h"

Status flight_send_stream(Rpc *rpc, Buffer *stream, Error *err) {
    TRY(buffer_status(stream, err));
    Cursor c = cursor_over(stream->data, stream->size);
    for (Bytes header, body; c.left && flight_split_ipc(&c, &header, &body);) {
        Buffer head = {0};
        proto_add_bytes(&head, DATA_HEADER, header.data, header.size);
        proto_add_head(&head, DATA_BODY, body.size);
        /* A batch of rows comes by itself, so its memory can be handed over. */
        if (!c.left) return rpc_reply_parts(rpc, &head, stream, stream->size - body.size, err);
        buffer_append(&head, body.data, body.size);
        TRY(rpc_reply(rpc, &head, err));
    }
    return ST_OK;
}

typedef struct {
    Sink sink;
    Rpc *rpc;
    Buffer *collected;
} FlightSink;

static Status write_to(Sink *base, Buffer *bytes, Error *err) {
    FlightSink *sink = (FlightSink *)base;
    if (!sink->collected) return flight_send_stream(sink->rpc, bytes, err);
    buffer_append(sink->collected, bytes->data, bytes->size);
    return buffer_status(sink->collected, err);
}

Status flight_write_result(Rpc *rpc, Result *result, Buffer *collected, Output *output,
                           Error *err) {
    FlightSink sink = {{.write = write_to}, rpc, collected};
    *output =
        (Output){&plain_arrow_stream, .settings = rpc->request.server->settings, .sink = &sink.sink,
                 .access = query_access(rpc->request.query), .result = result};
    Status st = output_write(output, err);
    output->sink = NULL;
    return st;
}

/* `rows` may be NULL. */
static Status write_stream(const ArrowSchema *schema, const ArrowArray *rows, Buffer *stream,
                           Error *err) {
    IpcWriter *writer;
    IpcBatch batch = {0};
    TRY(ipc_writer_create(schema, (IpcOptions){0}, &writer, err));
    Status st = ipc_write_start(writer, stream, err);
    if (!st && rows) st = ipc_encode(writer, rows, 1, &batch, err);
    buffer_append(stream, batch.records.data, batch.records.size);
    ipc_batch_free(&batch);
    ipc_writer_destroy(writer);
    return st ? st : buffer_status(stream, err);
}

Status flight_write_schema(const ArrowSchema *schema, Buffer *stream, Error *err) {
    return write_stream(schema, NULL, stream, err);
}

/* Reads children up to a closing bracket or the end. False when out of memory. */
static bool parse_columns(const char **text, Arena *arena, ArrowSchema *parent) {
    while (*(*text += strspn(*text, " ")) && **text != ')') {
        size_t name = strcspn(*text, "="), format = strcspn(*text + name + 1, "!() ");
        ArrowSchema *field = ARENA_NEW(arena, ArrowSchema, 1);
        parent->children =
            arena_grow(arena, parent->children, (size_t)parent->n_children, sizeof(ArrowSchema *));
        if (!field || !parent->children || !(field->name = arena_strndup(arena, *text, name)) ||
            !(field->format = arena_strndup(arena, *text + name + 1, format)))
            return false;
        parent->children[parent->n_children++] = field;
        *text += name + 1 + format;
        field->flags = **text == '!' ? 0 : ARROW_FLAG_NULLABLE;
        *text += **text == '!';
        if (**text == '(' && (++*text, !parse_columns(text, arena, field))) return false;
    }
    *text += **text == ')';
    return true;
}

/* An array that is being built: its buffers, and the values of each child. */
typedef struct {
    ArrowType type;
    Buffer buffers[3];
    json_t *children;
} Building;

static void add_bit(Buffer *bits, size_t index, bool is_set) {
    if (index % 8 == 0) buffer_le(bits, 0, 1);
    if (!bits->failed) bits->data[index / 8] |= (uint8_t)(is_set << index % 8);
}

static void add_value(Building *b, size_t row, json_t *value) {
    json_t *items = json_array_get(b->children, 0);
    Buffer *data = &b->buffers[1];
    if (layout_has_validity(b->type.layout)) add_bit(&b->buffers[0], row, !json_is_null(value));
    switch (b->type.layout) {
    case LAYOUT_BITS: add_bit(data, row, json_is_true(value)); break;
    case LAYOUT_FIXED:
        buffer_le(data, (uint64_t)json_integer_value(value), (size_t)b->type.width);
        break;
    case LAYOUT_BYTES:
        buffer_append(&b->buffers[2], json_string_value(value), json_string_length(value));
        buffer_le(data, b->buffers[2].size, 4);
        break;
    case LAYOUT_LIST:
        data->failed |= json_is_array(value) && json_array_extend(items, value);
        buffer_le(data, json_array_size(items), 4);
        break;
    case LAYOUT_DENSE_UNION: {
        size_t member = (size_t)json_integer_value(json_array_get(value, 0));
        items = json_array_get(b->children, member);
        buffer_le(&b->buffers[0], member, 1);
        buffer_le(data, json_array_size(items), 4);
        data->failed |= json_array_append(items, json_array_get(value, 1)) != 0;
        break;
    }
    default: /* a struct, whose last members may be left out for NULL */
        for (size_t i = 0; (items = json_array_get(b->children, i)); i++)
            data->failed |=
                json_array_append(items, i < json_array_size(value) ? json_array_get(value, i)
                                                                    : json_null()) != 0;
    }
}

/* NULL when out of memory. */
static ArrowArray *build(const ArrowSchema *field, const json_t *values, Arena *arena) {
    Building b = {arrow_type_parse(field->format), .children = json_array()};
    ArrowArray array = {.length = (int64_t)json_array_size(values),
                        .n_buffers = layout_buffer_count(b.type.layout),
                        .n_children = field->n_children,
                        .buffers = ARENA_NEW(arena, const void *, COUNT_OF(b.buffers)),
                        .children = ARENA_NEW(arena, ArrowArray *, (size_t)field->n_children)};
    bool is_whole = array.buffers && array.children;
    for (int64_t i = 0; i < field->n_children; i++)
        is_whole &= !json_array_append_new(b.children, json_array());
    if (b.type.layout == LAYOUT_BYTES || b.type.layout == LAYOUT_LIST)
        buffer_le(&b.buffers[1], 0, 4);
    for (size_t row = 0; row < json_array_size(values); row++) {
        add_value(&b, row, json_array_get(values, row));
        array.null_count += json_is_null(json_array_get(values, row));
    }
    for (size_t i = 0; i < COUNT_OF(b.buffers); i++) {
        is_whole = is_whole && !b.buffers[i].failed &&
                   (array.buffers[i] = arena_copy(arena, b.buffers[i].data, b.buffers[i].size));
        buffer_free(&b.buffers[i]);
    }
    for (size_t i = 0; is_whole && i < (size_t)field->n_children; i++)
        is_whole =
            (array.children[i] = build(field->children[i], json_array_get(b.children, i), arena));
    json_decref(b.children);
    return is_whole ? arena_copy(arena, &array, sizeof array) : NULL;
}

Status flight_write_rows(const char *columns, json_t *rows, Buffer *stream, Error *err) {
    Arena arena = {0};
    ArrowSchema schema = {.format = "+s", .name = ""};
    const ArrowArray *array =
        rows && parse_columns(&columns, &arena, &schema) ? build(&schema, rows, &arena) : NULL;
    Status st = array ? write_stream(&schema, array, stream, err) : error_nomem(err);
    json_decref(rows);
    arena_free(&arena);
    return st;
}
