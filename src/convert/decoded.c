#include "convert/decoded.h"

enum { CHUNK_BYTES = 1 << 20, LARGEST_KEPT_CHUNK = 64 << 20 };

static Status read_field(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                         Arena *arena, Values *out, Error *err) {
    const Decoded *decoded = (const Decoded *)dataset;
    if (decoded->done)
        *decoded->done +=
            (uint64_t)((double)decoded->weight * (double)box_cells(box) / decoded->cells);
    return field_read(variable->storage, box, reader, arena, out, err);
}

/* Whole chunks of the source, so that each is decoded once. False if one chunk holds it all. */
static bool choose_chunk(const FieldReader *field, const uint64_t *lengths, uint64_t *chunk) {
    size_t rank = field->field->rank;
    double cell = (double)MAX(field->stored_cell_size, type_size(field->field->type)), bytes = cell;
    for (size_t d = 0; d < rank; d++)
        bytes *= (double)(chunk[d] = MAX(MIN(field->chunk[d], lengths[d]), 1));
    if (bytes > LARGEST_KEPT_CHUNK) {
        for (size_t d = 0; d < rank; d++) chunk[d] = 1;
        bytes = cell;
    }
    bool is_split = false;
    for (size_t d = rank; d--;) {
        uint64_t grown =
            MAX(MIN(chunk[d] * MAX((uint64_t)(CHUNK_BYTES / bytes), 1), lengths[d]), 1);
        bytes *= (double)grown / (double)chunk[d];
        is_split |= (chunk[d] = grown) < lengths[d];
    }
    return is_split;
}

static Status decode_variable(Dataset *source, const Schema *schema, const Field *field,
                              Reader *reader, Arena *arena, Decoded *out, Error *err) {
    FieldReader *cells = arena_alloc(arena, 1, sizeof *cells);
    uint64_t *chunk = arena_alloc(arena, field->rank, sizeof *chunk), lengths[MAX_RANK];
    if (!cells || !chunk) return error_nomem(err);
    TRY(field_open(source, schema, field, reader, arena, cells, err));
    Variable *variable = &out->dataset.variables[out->dataset.variable_count++];
    *variable = (Variable){.name = cells->variable->name,
                           .type = field->type,
                           .rank = field->rank,
                           .dimensions = cells->variable->dimensions,
                           .attributes = cells->variable->attributes,
                           .storage = cells};
    double count = 1;
    for (size_t d = 0; d < field->rank; d++)
        count *= (double)(lengths[d] = source->dimensions[variable->dimensions[d]].length);
    out->cells += count;
    if (choose_chunk(cells, lengths, chunk)) variable->chunk = chunk;
    /* Cells are little-endian, so the first bytes of a wide integer are the narrow one. */
    if (type_is_integer(field->type) && cells->decoding.missing_count)
        variable->fill = cells->decoding.missing;
    return ST_OK;
}

Status decoded_open(Dataset *source, SchemaSet *schemas, Reader *reader, Arena *arena, Decoded *out,
                    Error *err) {
    *out = (Decoded){.dataset = {.dimensions = source->dimensions,
                                 .dimension_count = source->dimension_count,
                                 .variables = ARENA_NEW(arena, Variable, source->variable_count),
                                 .groups = source->groups,
                                 .group_count = source->group_count,
                                 .keeps_order = source->keeps_order,
                                 .read_decoded = read_field}};
    const Field **fields = ARENA_NEW(arena, const Field *, source->variable_count);
    if (!out->dataset.variables || !fields) return error_nomem(err);
    const Schema *schema;
    TRY(schema_of(schemas, source, NULL, &schema, err));
    for (const Field *field = schema->fields; field < schema->fields + schema->field_count; field++)
        if (field->kind == FIELD_VARIABLE) fields[field->owner] = field;
    for (size_t v = 0; v < source->variable_count; v++) {
        if (!fields[v])
            return error_set(err, ST_UNSUPPORTED, "two variables are named %s",
                             source->variables[v].name);
        TRY(decode_variable(source, schema, fields[v], reader, arena, out, err));
    }
    return ST_OK;
}
