#include "array/field.h"

#include "array/chunks.h"
#include "array/shapes.h"
#include "array/text_cells.h"

enum { SNAP_SLAB_CELLS = 1 << 18, LONGEST_STRING = 1 << 30 };

static uint64_t axis_length(const Dataset *dataset, const Variable *variable, size_t axis) {
    return dataset->dimensions[variable->dimensions[axis]].length;
}

/* Moves a slab of the given shape to its next place in the variable; false after the last. */
static bool next_slab(const FieldReader *field, const uint64_t *shape, Box *box) {
    for (size_t d = box->rank; d--;) {
        uint64_t length = axis_length(field->dataset, field->variable, d);
        box->start[d] += box->count[d];
        if (box->start[d] == length) box->start[d] = 0;
        box->count[d] = MIN(shape[d], length - box->start[d]);
        if (box->start[d]) return true;
    }
    return false;
}

/* The whole variable decides, so that a cell's time does not depend on which cells are read. */
static Status check_snapping(const FieldReader *field, Reader *reader, bool *snaps, Error *err) {
    const Variable *variable = field->variable;
    Box box = {.rank = variable->rank};
    uint64_t shape[MAX_RANK], room = SNAP_SLAB_CELLS;
    for (size_t d = box.rank; d--; room /= shape[d]) {
        shape[d] = box.count[d] = MIN(axis_length(field->dataset, variable, d), room);
        if (!shape[d]) return ST_OK;
    }
    Arena scratch = {0};
    void *stored = arena_alloc(&scratch, box_cells(&box), type_size(variable->type));
    Status st = stored ? ST_OK : error_nomem(err);
    for (bool has_more = true; !st && has_more;
         has_more = *snaps && next_slab(field, shape, &box)) {
        st = access_check_cancelled(reader->access, err);
        if (!st)
            st =
                field->dataset->read(field->dataset, variable, &box, reader, &scratch, stored, err);
        *snaps = !st && times_lie_on_seconds(&field->decoding, stored, box_cells(&box));
    }
    arena_free(&scratch);
    return st;
}

static bool starts_with(const char *name, const char *prefix) {
    return !strncmp(name, prefix, strlen(prefix));
}

static bool shape_matches(const FieldReader *reader, const Schema *schema) {
    const Field *field = reader->field;
    const Variable *variable = reader->variable;
    size_t extra = variable->rank - field->rank;
    if (field->kind != FIELD_VARIABLE) {
        if (extra != 1 || axis_length(reader->dataset, variable, field->rank) != 2 ||
            !starts_with(field->name, reader->dataset->variables[field->bounded].name))
            return false;
    } else if (extra > (variable->type == TYPE_CHAR) || strcmp(field->name, variable->name) != 0) {
        return false;
    }
    for (size_t d = 0; !reader->dataset->is_partial && d < field->rank; d++)
        if (schema->dimensions[field->dimensions[d]].origin != variable->dimensions[d])
            return false;
    return true;
}

static Status open_decoding(FieldReader *out, const Meaning *meaning, Reader *reader, Arena *arena,
                            Error *err) {
    TimeDecoding *time = meaning->is_time ? ARENA_NEW(arena, TimeDecoding, 1) : NULL;
    if (meaning->is_time && !time) return error_nomem(err);
    TRY(decoding_of(out->variable, meaning, time, &out->decoding, err));
    /* With units of a second or less, rounding to a tick already does all that snapping would. */
    bool may_snap = time && time->units.unit > time->units.ticks_per_second &&
                    (meaning->is_packed || type_is_float(meaning->stored));
    return may_snap ? check_snapping(out, reader, &time->snaps_to_seconds, err) : ST_OK;
}

/* variable_count if there is none of that name. */
static uint32_t position_of(const Dataset *dataset, const char *name) {
    uint32_t position = 0;
    while (position < dataset->variable_count &&
           strcmp(dataset->variables[position].name, name) != 0)
        position++;
    return position;
}

static Status open_variable(FieldReader *out, const Schema *schema, Reader *reader, Arena *arena,
                            Error *err) {
    const Dataset *dataset = out->dataset;
    const Field *field = out->field;
    uint32_t owner = field->owner, bounded = field->bounded;
    if (dataset->is_partial) owner = bounded = position_of(dataset, field->name);
    if (MAX(owner, bounded) >= dataset->variable_count) return schema_mismatch(err);
    const Variable *variable = out->variable = &dataset->variables[owner];
    Meaning meaning = meaning_of(dataset, owner, bounded);
    if (meaning.unsupported) return error_set(err, ST_UNSUPPORTED, "%s", meaning.unsupported);
    if (meaning.decoded != field->type || !shape_matches(out, schema)) return schema_mismatch(err);

    uint64_t width = variable->rank > field->rank ? axis_length(dataset, variable, field->rank) : 1;
    if (width > LONGEST_STRING) return error_set(err, ST_LIMIT, "strings are longer than 1 GiB");
    out->stored_cell_size = type_size(variable->type) * width;
    if (variable->chunk) memcpy(out->chunk, variable->chunk, field->rank * sizeof *out->chunk);
    if (dataset->read_decoded) return ST_OK;
    /* Now, since a block as large as a chunk is allocated before it is read. */
    if (variable->chunk && !dataset->shares_chunks)
        TRY(chunks_measure(variable->rank, variable->chunk, type_size(variable->type),
                           &(uint64_t){0}, err));
    out->is_direct = field->kind == FIELD_VARIABLE && !type_is_text(field->type);
    if (variable->type == TYPE_CHAR || type_is_text(variable->type)) return ST_OK;
    return open_decoding(out, &meaning, reader, arena, err);
}

static Status open_attribute(FieldReader *out, Error *err) {
    const Dataset *dataset = out->dataset;
    const Field *field = out->field;
    bool in_group = field->is_owned_by_group;
    if (field->owner >= (in_group ? dataset->group_count : dataset->variable_count))
        return schema_mismatch(err);
    const char *owner =
        in_group ? dataset->groups[field->owner].path : dataset->variables[field->owner].name;
    size_t prefix = strlen(owner) + (in_group && *owner) + 1; /* "TEMP.", "." or "a/b/." */
    if (prefix > strlen(field->name) || !starts_with(field->name, owner))
        return schema_mismatch(err);
    out->attribute = attributes_find(in_group ? dataset->groups[field->owner].attributes
                                              : dataset->variables[field->owner].attributes,
                                     field->name + prefix);
    return out->attribute && out->attribute->values.type == field->type ? ST_OK
                                                                        : schema_mismatch(err);
}

Status field_open(Dataset *dataset, const Schema *schema, const Field *field, Reader *reader,
                  Arena *arena, FieldReader *out, Error *err) {
    *out = (FieldReader){.dataset = dataset,
                         .field = field,
                         .stored_cell_size = type_size(field->type),
                         .decoding = {.stored = field->type, .decoded = field->type, .scale = 1}};
    if (field->kind == FIELD_ATTRIBUTE)
        TRY_IN(open_attribute(out, err), err, "attribute %s", field->name);
    else if (field->kind != FIELD_INDEX)
        TRY_IN(open_variable(out, schema, reader, arena, err), err, "variable %s", field->name);
    return ST_OK;
}

static Status read_index(const Box *box, Arena *arena, Values *out, Error *err) {
    int64_t *cells = arena_alloc(arena, box->count[0], sizeof *cells);
    if (!cells) return error_nomem(err);
    for (uint64_t i = 0; i < box->count[0]; i++) cells[i] = (int64_t)(box->start[0] + i);
    *out = (Values){TYPE_I64, box->count[0], cells, NULL};
    return ST_OK;
}

static Status read_attribute(const FieldReader *field, Arena *arena, Values *out, Error *err) {
    const Values *stored = &field->attribute->values;
    size_t size = type_size(stored->type), count = MAX(stored->count, 1);
    *out =
        (Values){stored->type, count, arena_zero(arena, count, size), arena_zero(arena, count, 1)};
    if (!out->data || !out->valid) return error_nomem(err);
    if (!stored->count) return ST_OK; /* an empty attribute is one missing cell */
    memcpy(out->data, stored->data, count * size);
    if (type_is_text(out->type)) return text_from_strings(&(Variable){0}, arena, out, err);
    mask_cells(&field->decoding, out->data, count, out->valid);
    return ST_OK;
}

/* Decodes the stored cells in out->data. Times in a model's calendar stay ticks for now. */
static Status decode(const FieldReader *field, Arena *arena, Values *out, Error *err) {
    const Decoding *decoding = &field->decoding;
    const Variable *variable = field->variable;
    void *stored = out->data;
    if (type_is_text(variable->type)) return text_from_strings(variable, arena, out, err);
    if (!decoding->time && !decoding->is_packed && out->type != TYPE_TEXT) {
        if (mask_cells(decoding, stored, out->count, out->valid)) out->valid = NULL;
        return ST_OK;
    }
    if (out->type == TYPE_CALENDAR) out->type = TYPE_I64;
    if (!(out->data = arena_alloc(arena, out->count, type_size(out->type))))
        return error_nomem(err);
    if (variable->type == TYPE_CHAR)
        return text_from_characters(variable, stored, field->stored_cell_size, arena, out, err);
    if (out->type == TYPE_TEXT) return text_from_flags(decoding, stored, arena, out, err);
    decode_cells(decoding, stored, out->count, out->data, out->valid);
    return ST_OK;
}

static Status read_stored(const FieldReader *field, const Box *box, size_t cells, Reader *reader,
                          Arena *arena, Values *out, Error *err) {
    size_t count = field->field->kind == FIELD_VARIABLE ? cells : 2 * cells;
    *out = (Values){field->field->type, count, arena_alloc(arena, cells, field->stored_cell_size),
                    arena_alloc(arena, count, 1)};
    if (!out->data || !out->valid) return error_nomem(err);
    if (field->stored_cell_size)
        TRY(field->dataset->read(field->dataset, field->variable, box, reader, arena, out->data,
                                 err));
    return decode(field, arena, out, err);
}

/* CF spells it degrees_east, degree_E, degreesE and so on. */
static bool is_longitude(const char *units) {
    return units && starts_with(units, "degree") && strpbrk(units + strlen("degree"), "Ee");
}

/* Bounds fall where their coordinate does, so the values decide. But from 359.5 to 0.5 a longitude
 * rises, across its seam. */
static bool pair_falls(const Field *field, const Values *pairs, size_t at) {
    if (pairs->valid && (!pairs->valid[at] || !pairs->valid[at + 1])) return false;
    Scalar first = values_get(pairs, at), second = values_get(pairs, at + 1);
    if (scalar_compare(pairs->type, first, second) <= 0) return false;
    if (!is_longitude(field->units)) return true;
    double drop = type_is_float(pairs->type) ? first.f - second.f : (double)(first.u - second.u);
    return drop <= 180 || drop >= 360;
}

/* Keeps one side of each pair. */
static Status keep_side(const Field *field, Values *values, Arena *arena, Error *err) {
    const Values pairs = *values;
    bool is_upper = field->kind == FIELD_UPPER;
    size_t size = type_size(pairs.type), count = pairs.count / 2;
    *values =
        (Values){pairs.type, count, arena_alloc(arena, count, size), arena_alloc(arena, count, 1)};
    if (!values->data || !values->valid) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        size_t side = 2 * i + (is_upper != pair_falls(field, &pairs, 2 * i));
        memcpy((char *)values->data + i * size, (const char *)pairs.data + side * size, size);
        values->valid[i] = !pairs.valid || pairs.valid[side];
    }
    return ST_OK;
}

static Status read_variable(const FieldReader *field, const Box *box, Reader *reader, Arena *arena,
                            Values *out, Error *err) {
    Dataset *dataset = field->dataset;
    const Variable *variable = field->variable;
    FieldKind kind = field->field->kind;
    Box whole = *box;
    if (variable->rank > box->rank) { /* a string's characters, or both bounds */
        whole.start[box->rank] = 0;
        whole.count[whole.rank++] = axis_length(dataset, variable, box->rank);
    }
    TRY(dataset->read_decoded
            ? dataset->read_decoded(dataset, variable, &whole, reader, arena, out, err)
            : read_stored(field, &whole, box_cells(box), reader, arena, out, err));
    if (kind != FIELD_VARIABLE) TRY(keep_side(field->field, out, arena, err));
    if (out->type == field->field->type) return ST_OK;
    return text_from_ticks(&field->decoding.time->units, arena, out, err);
}

Status field_read(const FieldReader *field, const Box *box, Reader *reader, Arena *arena,
                  Values *out, Error *err) {
    if (field->attribute)
        TRY(read_attribute(field, arena, out, err));
    else if (field->variable)
        TRY_IN(read_variable(field, box, reader, arena, out, err), err, "variable %s",
               field->variable->name);
    else
        TRY(read_index(box, arena, out, err));
    if (out->valid && !memchr(out->valid, 0, out->count)) out->valid = NULL;
    return ST_OK;
}
