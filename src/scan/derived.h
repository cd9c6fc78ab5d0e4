/* derived.h: collections whose datasets lie in no file, and are read from members of others. */
#pragma once

#include "scan/block.h"

/* Fills in a dataset's dimensions and variables, and opens no file. */
typedef Status Describe(const Container *container, size_t member, Dataset *dataset, Error *err);

/* Names and summarises a member of what collection_create has made. A NULL path is out of memory.
 */
Status derived_add_member(Collection *c, size_t member, const char *path, Describe *describe,
                          Error *err);
/* Along these of the dataset's dimensions, which it has already. A column that varies along all
 * others also takes those of length 1: a reduction tells small columns from large by their rank.
 * False when out of memory. */
bool derived_add_variable(Dataset *dataset, const char *name, Type type, Axes axes, void *storage);
/* Opens a member of the other collection, and names it in a failure. The caller frees *out, also
 * then. */
Status derived_open_part(ScanPlan *plan, size_t member, Reader *reader, Arena *scratch, Part *out,
                         Error *err);
