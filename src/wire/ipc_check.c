#include "wire/ipc_check.h"

#include "array/type.h"

static bool offsets_ascend(const ArrowArray *array, int32_t width, int64_t limit) {
    if (!array->length) return true;
    const void *offsets = array->buffers[1];
    bool descends = false;
    for (int64_t row = 0; row < array->length; row++)
        descends |= offset_get(offsets, width, row) > offset_get(offsets, width, row + 1);
    return !descends && offset_get(offsets, width, 0) >= 0 &&
           offset_get(offsets, width, array->length) <= limit;
}

static bool strings_are_utf8(const ArrowArray *array, int32_t width) {
    if (!array->length) return true;
    const void *offsets = array->buffers[1];
    const uint8_t *bytes = array->buffers[2];
    int64_t first = offset_get(offsets, width, 0), end = offset_get(offsets, width, array->length);
    /* Checking all at once is faster, but the bytes of a null may be anything. */
    bool is_whole = text_is_utf8(bytes + first, (size_t)(end - first));
    for (int64_t row = 0; row < array->length; row++) {
        int64_t start = offset_get(offsets, width, row);
        if (is_whole && (start == end || (bytes[start] & 0xC0) != 0x80)) continue;
        if (is_whole) row = 0, start = first, is_whole = false;
        size_t size = (size_t)(offset_get(offsets, width, row + 1) - start);
        if (row_is_valid(array, row) && !text_is_utf8(bytes + start, size)) return false;
    }
    return true;
}

static const char *check_views(const ArrowArray *array, const int64_t *sizes, bool is_text) {
    const ArrowView *views = array->buffers[1];
    for (int64_t row = 0; row < array->length; row++) {
        const ArrowView *view = &views[row];
        if (!row_is_valid(array, row)) continue;
        int64_t buffer = (int64_t)view->buffer + ARROW_FIRST_VIEW_BUFFER;
        if (view->size < 0 ||
            (view->size > ARROW_VIEW_INLINE &&
             (view->buffer < 0 || buffer >= array->n_buffers || view->offset < 0 ||
              (int64_t)view->offset + view->size > sizes[buffer])))
            return "a view points outside its buffers";
        if (is_text && !text_is_utf8(view_bytes(array, view), (size_t)view->size))
            return "text that is not UTF-8";
    }
    return NULL;
}

static bool list_views_fit(const ArrowArray *array, int32_t width) {
    for (int64_t row = 0; row < array->length; row++) {
        int64_t start = offset_get(array->buffers[1], width, row);
        int64_t count = offset_get(array->buffers[2], width, row);
        if (row_is_valid(array, row) &&
            (start < 0 || count < 0 || count > array->children[0]->length - start))
            return false;
    }
    return true;
}

static bool children_have(const ArrowArray *array, int64_t rows) {
    for (int64_t i = 0; i < array->n_children; i++)
        if (array->children[i]->length < rows) return false;
    return true;
}

static bool members_exist(const IpcField *field, const ArrowArray *array) {
    const int8_t *ids = array->buffers[0];
    for (int64_t row = 0; row < array->length; row++) {
        int child = ids[row] < 0 ? -1 : field->child_of_id[ids[row]];
        int64_t at =
            field->type.layout == LAYOUT_DENSE_UNION ? offset_get(array->buffers[1], 4, row) : row;
        if (child < 0 || at < 0 || at >= array->children[child]->length) return false;
    }
    return true;
}

static bool runs_cover_rows(const IpcField *field, const ArrowArray *array) {
    const ArrowArray *ends = array->children[0];
    int64_t last = 0;
    for (int64_t run = 0; run < ends->length; run++) {
        int64_t end = integer_get(&ipc_child(field, 0)->type, ends, run);
        if (end <= last) return false;
        last = end;
    }
    return last >= array->length && array->children[1]->length >= ends->length;
}

static bool indices_fit(const IpcField *field, const ArrowArray *array) {
    for (int64_t row = 0; row < array->length; row++)
        if ((uint64_t)integer_get(&field->type, array, row) >=
                (uint64_t)array->dictionary->length &&
            row_is_valid(array, row))
            return false;
    return true;
}

static const char *find_fault(const IpcField *field, const ArrowArray *array,
                              const int64_t *sizes) {
    static const char *const bad_offsets = "offsets that descend or point outside their data";
    static const char *const short_child = "a child with too few rows";
    ArrowTag tag = field->type.tag;
    int32_t width = field->type.width;
    bool is_text = tag == ARROW_UTF8 || tag == ARROW_LARGE_UTF8 || tag == ARROW_UTF8_VIEW;
    if (array->dictionary)
        return indices_fit(field, array) ? NULL : "an index outside its dictionary";
    switch (field->type.layout) {
    case LAYOUT_BYTES:
        if (!offsets_ascend(array, width, sizes[2])) return bad_offsets;
        return !is_text || strings_are_utf8(array, width) ? NULL : "text that is not UTF-8";
    case LAYOUT_VIEW: return check_views(array, sizes, is_text);
    case LAYOUT_LIST:
        return offsets_ascend(array, width, array->children[0]->length) ? NULL : bad_offsets;
    case LAYOUT_LIST_VIEW: return list_views_fit(array, width) ? NULL : bad_offsets;
    case LAYOUT_FIXED_LIST: return children_have(array, array->length * width) ? NULL : short_child;
    case LAYOUT_STRUCT: return children_have(array, array->length) ? NULL : short_child;
    case LAYOUT_SPARSE_UNION:
    case LAYOUT_DENSE_UNION:
        return members_exist(field, array) ? NULL : "a union's member is missing";
    case LAYOUT_RUN_END:
        return runs_cover_rows(field, array) ? NULL : "runs that do not cover the rows";
    default: return NULL;
    }
}

Status ipc_check_array(const IpcField *field, const ArrowArray *array, const int64_t *sizes,
                       Error *err) {
    const char *fault = find_fault(field, array, sizes);
    return fault ? error_set(err, ST_CORRUPT, "%s", fault) : ST_OK;
}
