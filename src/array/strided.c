/* Reading a box from contiguous storage. */
#include "array/scratch.h"

enum {
    MAX_GAP = 4 << 10,    /* copying this much costs about as much as another read */
    MAX_SPAN = 256 << 10, /* stays in the processor's cache */
};

/* A strided box as a series of reads. Each takes up to `step` rows along `axis`, and all of the
 * axes after it. Axis 0 is an extra one of length 1, so that there always is such an axis. */
typedef struct {
    size_t rank, axis;
    uint64_t counts[MAX_RANK + 1], strides[MAX_RANK + 1], out_strides[MAX_RANK + 1];
    uint64_t offset, step, row_span, reads_per_line, reads;
} StridedPlan;

typedef struct {
    Extent extent;
    uint64_t rows, out_offset;
} StridedPiece;

static StridedPlan strided_plan(uint64_t offset, const uint64_t *strides, size_t cell_size,
                                const Box *box) {
    StridedPlan plan = {.rank = 1, .counts = {1}, .step = 1, .row_span = cell_size};
    for (size_t d = 0; d < box->rank; d++) {
        offset += box->start[d] * strides[d];
        if (box->count[d] == 1) continue;
        plan.counts[plan.rank] = box->count[d];
        plan.strides[plan.rank++] = strides[d];
    }
    plan.offset = offset;
    cells_strides(plan.rank, plan.counts, cell_size, plan.out_strides);
    for (plan.axis = plan.rank - 1; plan.axis; plan.axis--) {
        uint64_t stride = plan.strides[plan.axis], count = plan.counts[plan.axis];
        bool is_dense = stride == plan.row_span && stride == plan.out_strides[plan.axis];
        if (stride < plan.row_span || stride - plan.row_span > MAX_GAP) break;
        if (!is_dense && count > MAX_SPAN / stride) {
            plan.step = MAX(MAX_SPAN / stride, 1);
            break;
        }
        plan.row_span += (count - 1) * stride;
    }
    plan.reads = plan.reads_per_line = (plan.counts[plan.axis] + plan.step - 1) / plan.step;
    for (size_t d = 0; d < plan.axis; d++) plan.reads *= plan.counts[d];
    return plan;
}

static StridedPiece strided_piece(const StridedPlan *plan, uint64_t ordinal) {
    size_t axis = plan->axis;
    uint64_t row = ordinal % plan->reads_per_line * plan->step;
    uint64_t rows = MIN(plan->step, plan->counts[axis] - row);
    StridedPiece piece = {.extent = {plan->offset + row * plan->strides[axis],
                                     (rows - 1) * plan->strides[axis] + plan->row_span},
                          .rows = rows,
                          .out_offset = row * plan->out_strides[axis]};
    ordinal /= plan->reads_per_line;
    for (size_t d = axis; d--; ordinal /= plan->counts[d]) {
        piece.extent.offset += ordinal % plan->counts[d] * plan->strides[d];
        piece.out_offset += ordinal % plan->counts[d] * plan->out_strides[d];
    }
    return piece;
}

static Status read_piece(const StridedPlan *plan, StridedPiece piece, size_t cell_size,
                         Reader *reader, uint8_t *out, Error *err) {
    size_t axis = plan->axis;
    out += piece.out_offset;
    if (piece.extent.size == piece.rows * plan->out_strides[axis])
        return source_read(reader->source, piece.extent, out, err);
    void *span = scratch_span(reader, piece.extent.size);
    if (!span) return error_nomem(err);
    TRY(source_read(reader->source, piece.extent, span, err));
    uint64_t counts[MAX_RANK + 1];
    memcpy(counts, plan->counts, sizeof counts);
    counts[axis] = piece.rows;
    cells_copy(plan->rank - axis, counts + axis, cell_size, span, plan->strides + axis, out,
               plan->out_strides + axis);
    return ST_OK;
}

Status strided_read(uint64_t offset, const uint64_t *strides, size_t cell_size, const Box *box,
                    Reader *reader, void *out, Error *err) {
    StridedPlan plan = strided_plan(offset, strides, cell_size, box);
    bool prefetches = plan.reads > 1 && source_is_remote(reader->source);
    for (uint64_t first = 0; first < plan.reads; first += PREFETCH_BATCH) {
        size_t count = MIN(plan.reads - first, PREFETCH_BATCH);
        TRY(access_check_cancelled(reader->access, err));
        if (prefetches) {
            Extent extents[PREFETCH_BATCH];
            for (size_t i = 0; i < count; i++) extents[i] = strided_piece(&plan, first + i).extent;
            TRY(source_prefetch(reader->source, extents, count, err));
        }
        for (size_t i = 0; i < count; i++)
            TRY(read_piece(&plan, strided_piece(&plan, first + i), cell_size, reader, out, err));
    }
    return ST_OK;
}
