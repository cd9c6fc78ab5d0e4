/* type_name.h: Arrow types as text. */
#pragma once

#include "base/buffer.h"
#include "wire/arrow.h"

/* Appends the type of a field: `Float32`, `Utf8`, `Timestamp(ns)`, `List(Int64)`. */
void arrow_type_name(const ArrowSchema *field, Buffer *out);
