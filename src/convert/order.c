/* A query for a box and a period should find its datasets in few blocks, so they are put in the
 * order of a k-d tree over where and when each one begins. */
#include <math.h>
#include <stdlib.h>

#include "array/calendar.h"
#include "array/field.h"
#include "convert/inputs.h"
#include "index/describe.h"

enum { LEAF_SIZE = 16, CELLS_SAMPLED = 256, MOST_LESSONS = 16 };

typedef struct {
    Reader reader;
    Arena arena;
    /* Opening a file for a few names is much cheaper, and files mostly share theirs. */
    Wanted names;
    size_t lessons;
} Lane;

typedef struct {
    const Conversion *conversion;
    Inputs *inputs;
    SchemaSet *schemas;
    Lane *lanes;
} Placing;

static int axis_of(const Field *field) {
    if (field->kind != FIELD_VARIABLE || field->unsupported) return -1;
    if (type_is_time(field->type)) return AXIS_TIME;
    char direction = field_direction(field);
    return direction == 'E' ? AXIS_LONGITUDE : direction == 'N' ? AXIS_LATITUDE : -1;
}

/* Leaves *out alone if the first cells are all missing. */
static Status read_start(Lane *lane, Dataset *dataset, const Summary *summary, const Field *field,
                         double *out, Error *err) {
    Box box = {.rank = field->rank};
    for (size_t d = 0; d < field->rank; d++)
        box.count[d] =
            MIN(summary->lengths[field->dimensions[d]], d + 1 == field->rank ? CELLS_SAMPLED : 1);
    if (!box_cells(&box)) return ST_OK;
    FieldReader reader;
    Values values;
    Range range = {0};
    TRY(field_open(dataset, summary->schema, field, &lane->reader, &lane->arena, &reader, err));
    TRY(field_read(&reader, &box, &lane->reader, &lane->arena, &values, err));
    range_include(&range, &values);
    if (range.has_value) *out = type_is_float(field->type) ? range.min.f : (double)range.min.i;
    if (range.has_value && type_is_time(field->type)) *out /= (double)ticks_per_second(field->type);
    return ST_OK;
}

static Status read_place(const Placing *work, Lane *lane, Dataset *dataset, const Wanted *wanted,
                         Input *input, Error *err) {
    Summary summary;
    TRY(summary_of(work->schemas, dataset, wanted, &lane->arena, &summary, err));
    for (const Field *field = summary.schema->fields;
         field < summary.schema->fields + summary.schema->field_count; field++) {
        int axis = axis_of(field);
        if (axis < 0 || !isinf(input->place[axis])) continue;
        TRY(read_start(lane, dataset, &summary, field, &input->place[axis], err));
        if (!wanted) TRY(wanted_add(&lane->names, field->name, err));
    }
    return ST_OK;
}

static Status open_and_place(const Placing *work, Lane *lane, const Wanted *wanted, Input *input,
                             Error *err) {
    Dataset *dataset;
    arena_reset(&lane->arena);
    Status st = input_open(work->conversion, input, wanted, &lane->reader, &dataset, err);
    if (!st) st = read_place(work, lane, dataset, wanted, input, err);
    dataset_release(dataset);
    reader_detach(&lane->reader);
    return st && st != ST_CANCELLED ? error_wrap(err, st, "%s", input->name) : st;
}

static Status place_input(void *context, size_t item, size_t lane_number, Error *err) {
    const Placing *work = context;
    Lane *lane = &work->lanes[lane_number];
    Input *input = &work->inputs->items[item];
    double *place = input->place;
    for (int axis = 0; axis < PLACE_AXES; axis++) place[axis] = INFINITY;
    if (lane->names.names.count) TRY(open_and_place(work, lane, &lane->names, input, err));
    if (isinf(place[AXIS_TIME] + place[AXIS_LONGITUDE] + place[AXIS_LATITUDE]) &&
        lane->lessons++ < MOST_LESSONS)
        TRY(open_and_place(work, lane, NULL, input, err));
    work->conversion->progress->done++;
    return ST_OK;
}

static int compare_along(const void *left, const void *right, void *axis) {
    const Input *a = left, *b = right;
    double first = a->place[*(int *)axis], second = b->place[*(int *)axis];
    if (first != second) return first < second ? -1 : 1;
    return (a->listed > b->listed) - (a->listed < b->listed);
}

static bool varies(const Input *inputs, size_t count, int axis) {
    for (size_t i = 1; i < count; i++)
        if (inputs[i].place[axis] != inputs->place[axis]) return true;
    return false;
}

static void split(Input *inputs, size_t count, int axis) {
    for (int tried = 0; tried < PLACE_AXES && !varies(inputs, count, axis); tried++)
        axis = (axis + 1) % PLACE_AXES;
    if (count <= LEAF_SIZE) axis = AXIS_TIME;
    qsort_r(inputs, count, sizeof *inputs, compare_along, &axis);
    if (count <= LEAF_SIZE) return;
    split(inputs, count / 2, (axis + 1) % PLACE_AXES);
    split(inputs + count / 2, count - count / 2, (axis + 1) % PLACE_AXES);
}

Status inputs_order(const Conversion *conversion, Pool *pool, Inputs *inputs, Error *err) {
    Placing work = {conversion, inputs, schema_set_create(),
                    ARENA_NEW(&inputs->arena, Lane, pool_size(pool))};
    Status st = work.schemas && work.lanes ? pool_for(pool, inputs->count, place_input, &work, err)
                                           : error_nomem(err);
    for (size_t i = 0; work.lanes && i < pool_size(pool); i++) {
        reader_free(&work.lanes[i].reader);
        arena_free(&work.lanes[i].arena);
        wanted_free(&work.lanes[i].names);
    }
    schema_set_destroy(work.schemas);
    if (!st) split(inputs->items, inputs->count, AXIS_TIME);
    return st;
}
