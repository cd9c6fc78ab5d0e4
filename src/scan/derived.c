#include "scan/derived.h"

Status derived_add_member(Collection *c, size_t member, const char *path, Describe *describe,
                          Error *err) {
    c->members[member] = (Member){.container = *c->containers, .position = member};
    Dataset *dataset = (c->paths[member] = path) ? dataset_create() : NULL;
    Status st = dataset ? describe(*c->containers, member, dataset, err) : error_nomem(err);
    if (!st) st = summary_of(c->schemas, dataset, NULL, &c->arena, &c->summaries[member], err);
    dataset_release(dataset);
    return st;
}

bool derived_add_variable(Dataset *dataset, const char *name, Type type, Axes axes, void *storage) {
    Axes units = 0, all = AXIS(dataset->dimension_count) - 1;
    for (size_t d = 0; d < dataset->dimension_count; d++)
        if (dataset->dimensions[d].length == 1) units |= AXIS(d);
    if (!axes || (axes | units) == all) axes |= units;
    uint32_t *dimensions = ARENA_NEW(&dataset->arena, uint32_t, MAX_RANK);
    Variable *variable = &dataset->variables[dataset->variable_count++];
    *variable = (Variable){name, type, .dimensions = dimensions, .storage = storage};
    for (; dimensions && axes; axes &= axes - 1)
        dimensions[variable->rank++] = (uint32_t)__builtin_ctz(axes);
    return dimensions && storage;
}

Status derived_open_part(ScanPlan *plan, size_t member, Reader *reader, Arena *scratch, Part *out,
                         Error *err) {
    *out = (Part){plan, member, .lock = PTHREAD_MUTEX_INITIALIZER};
    Status st = part_open(out, reader, scratch, err);
    reader->source = NULL;
    return collection_fail(plan->collection, member, st, err);
}
